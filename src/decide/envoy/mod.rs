//! Envoy's rate limit service.
//!
//! A call has a domain and *descriptors*, each a list of named values that Envoy took from one
//! request. `claims` finds the budgets that they draw on, `verdict` asks the limiter inside the
//! caller's deadline, and `answer` reports on each descriptor.

mod answer;
mod claims;
mod messages;
mod service;
mod verdict;

pub use service::serve;
