//! One JSON line for each request, without ever making a request wait for a disk or a pipe.
//!
//! Workers append to buffers of their own, and a thread writes those out ten times a second. When
//! it falls behind and a buffer fills, lines are dropped and counted.

mod buffer;
mod entry;
mod line;
mod writer;

pub use buffer::Buffer;
pub use entry::{Amount, Entry};
pub use line::Line;
pub use writer::AccessLog;
