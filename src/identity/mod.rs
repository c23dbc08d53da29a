//! Who sent a request.
//!
//! A client that can spell itself in two ways has two budgets. Every address and key is brought
//! to one form here before it is hashed, and a request that names two clients is refused.

mod address;
mod key;

pub use address::{AddressText, Networks, client_address};
pub use key::{Ambiguous, Facts};

pub const X_FORWARDED_FOR: http::HeaderName = http::HeaderName::from_static("x-forwarded-for");
