//! What the whole process has only so much of, shared out so that nobody can take it all.

mod by_address;
pub mod files;

pub use by_address::{ByAddress, Held, STREAMS_PER_ADDRESS, chargeable};
