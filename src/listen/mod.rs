//! Everything between a client's socket and a well-formed request.
//!
//! A client can be slow, silent, oversized or ambiguous, and the service behind should never have
//! to care. This module admits connections, speaks the PROXY protocol, TLS, HTTP/1 and HTTP/2,
//! enforces the stated [`limits`], and hands the service requests that have an origin-form target
//! and one `Host`.

mod activity;
mod connection;
mod exchange;
mod framing;
mod gate;
mod head;
mod http2_stream;
pub mod limits;
mod proxy_protocol;
mod pulse;
mod socket;
mod tls;
mod wire;

use std::net::IpAddr;

pub use connection::{Arrival, serve};
pub use exchange::{Handler, OnRefusal};
pub use gate::{Gate, Rules};
pub use pulse::Pulse;
pub use socket::Listener;

/// The other end of a connection, or the client that its PROXY header named.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peer {
    pub address: IpAddr,
    pub tls: bool,
}
