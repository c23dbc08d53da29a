//! Reading a request's body ahead of the upstream, and finding fields in it.

mod format;
mod found;
mod json;
mod memory;
mod read;

pub use format::{Format, fields};
pub use read::{check_head, read_ahead};
