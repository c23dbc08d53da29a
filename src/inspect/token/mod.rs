//! Verifying the tokens of requests, cheaply and whatever clients send.

mod claims;
mod fetch;
mod issuers;
mod key_ring;
mod pace;
mod recent;
mod verifier;

pub use issuers::Issuers;
pub use verifier::Verifier;
