//! A broad mix of traffic, sent to replicas that are started for it on loopback.
//!
//! The compiler favours what it sees most, and makes what it never sees small rather than fast. So
//! plain HTTP/1.1 is the bulk, and each other feature gets some. Loads are counted in requests,
//! which makes the mix the same on a slow machine as on a fast one.

mod http1;
mod http2;
mod load;
mod logs;
mod mix;
mod replica;

pub use mix::train;
