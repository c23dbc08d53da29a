//! What is the same for every request on a client's connection.

use std::cell::OnceCell;
use std::net::IpAddr;

use http::HeaderValue;

use crate::client_body::SmallReads;
use crate::listen::Peer;
use crate::upstream::ClientConnection;

pub struct Connection {
    pub peer: IpAddr,
    pub tls: bool,
    /// Its listener's place in `listen`.
    pub listener: usize,
    pub upstream: ClientConnection,
    pub small_reads: SmallReads,
    peer_text: OnceCell<HeaderValue>,
}

impl Connection {
    pub fn new(peer: Peer, small_reads: SmallReads) -> Self {
        let upstream = ClientConnection::new(peer.address);
        Self {
            peer: peer.address.to_canonical(),
            tls: peer.tls,
            listener: peer.listener,
            upstream,
            small_reads,
            peer_text: OnceCell::new(),
        }
    }

    pub fn peer_text(&self) -> &HeaderValue {
        self.peer_text.get_or_init(|| address_value(self.peer))
    }
}

pub fn address_value(address: IpAddr) -> HeaderValue {
    address.to_string().try_into().expect("an address is a valid header value")
}
