//! Finding out what a request uses, for the limits that have a `measure`.
//!
//! `llm` estimates tokens from a request and reads them from its response. `transfer` counts bytes and
//! holds them to a rate, and `metered` puts that around a body or a socket.

mod llm;
mod metered;
mod transfer;
mod used;

pub use llm::{Estimate, UsageReader};
pub use metered::{MeteredBody, MeteredWriter};
pub use transfer::Transfer;
pub use used::Used;
