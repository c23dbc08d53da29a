//! Everything between a client's socket and a well-formed request.
//!
//! A client can be slow, silent, oversized or ambiguous, and the service behind should never have
//! to care. This module admits connections, speaks the PROXY protocol, TLS, HTTP/1 and HTTP/2,
//! enforces the stated limits, and hands the service requests that have an origin-form target
//! and one `Host`.

mod activity;
mod client_io;
mod connection;
mod handshake;
mod head;
mod http2_stream;
mod limits;
mod listener;
mod proxy_protocol;
mod registry;
mod scanner;
mod service;
mod ticker;
mod tls;

pub use connection::serve;
pub use handshake::{Accepted, Peer};
pub use listener::Listener;
pub use registry::{Registry, Settings};
pub use service::{Handler, OnRefusal};
pub use ticker::Ticker;
