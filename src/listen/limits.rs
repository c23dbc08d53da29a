//! What a client may send, and how slowly. `docs/edge.md` states the same figures.
//!
//! hyper adds one of its own: 100 header fields on HTTP/1, the most it parses without allocating.

use std::time::Duration;

/// The request line and headers together.
pub const HEAD_BYTES: usize = 64 * 1024;
pub const TARGET_BYTES: usize = 16 * 1024;
/// The largest read, and the most that is held for a slow reader.
pub const BUFFER_BYTES: usize = 256 * 1024;

pub const HTTP2_STREAMS: u32 = 256;
/// So many streams on each connection do not count against its address.
pub const HTTP2_UNCOUNTED_STREAMS: u32 = 8;
/// Streams that a client may reset before we have looked at them.
pub const HTTP2_EARLY_RESETS: usize = HTTP2_STREAMS as usize;
pub const HTTP2_STREAM_WINDOW: u32 = 256 * 1024;
pub const HTTP2_CONNECTION_WINDOW: u32 = 16 * HTTP2_STREAM_WINDOW;

/// For the PROXY header and the TLS handshake together.
pub const HANDSHAKE: Duration = Duration::from_secs(10);
/// From a head's first byte to its last.
pub const SLOW_HEAD: Duration = Duration::from_secs(10);
pub const STALLED_READER: Duration = Duration::from_secs(60);

/// How long an unwanted upload is read and discarded so that its sender gets to read our answer.
pub const LINGER: Duration = Duration::from_secs(30);
pub const LINGER_SILENCE: Duration = Duration::from_secs(2);
