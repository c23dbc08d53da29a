//! The client's address, found behind the proxies that we trust.

use std::io::{Cursor, Write};
use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName};
use ipnet::IpNet;

use crate::config::Clients;

pub const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const LONGEST_NETWORK: usize = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128".len();

/// Walks from the peer towards the client for as long as each hop is trusted. Only the entry that
/// a trusted hop wrote is believed: anything further left is the client's own word.
pub fn client_address(clients: &Clients, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    let mut address = peer.to_canonical();
    if !clients.trusts(address) {
        return address;
    }
    let lines = match &clients.client_ip_header {
        Some(name) => headers.get_all(name),
        None => headers.get_all(X_FORWARDED_FOR),
    };
    let entries = lines
        .iter()
        .rev()
        .flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|entry| !entry.is_empty());
    for hop in entries.map_while(parse_entry) {
        address = hop;
        if !clients.trusts(hop) {
            break;
        }
    }
    address
}

fn parse_entry(entry: &[u8]) -> Option<IpAddr> {
    let entry = str::from_utf8(entry).ok()?;
    let bare = entry.strip_prefix('[').and_then(|e| e.strip_suffix(']'));
    let address = bare.unwrap_or(entry).parse::<IpAddr>();
    let address = address.or_else(|_| entry.parse().map(|with_port: SocketAddr| with_port.ip()));
    Some(address.ok()?.to_canonical())
}

/// The text that an address is hashed and shown as: `203.0.113.7`, or `2001:db8::/64`.
pub struct AddressText {
    bytes: [u8; LONGEST_NETWORK],
    length: usize,
}

impl AddressText {
    pub fn new(address: IpAddr, clients: &Clients) -> Self {
        let mut text = Cursor::new([0; LONGEST_NETWORK]);
        // There is room for any network, so this cannot fail.
        let _ = match clients.network_of(address) {
            IpNet::V4(single) => write!(text, "{}", single.addr()),
            IpNet::V6(network) => write!(text, "{network}"),
        };
        Self { length: text.position() as usize, bytes: text.into_inner() }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}
