//! The bytes between this replica and `lua/limit.lua`. All numbers are little-endian.

mod batch;
mod reply;

pub use batch::{Request, encode};
pub use reply::{decode, decode_stored};
