//! The client's address, found behind the proxies that we trust.

use std::io::{Cursor, Write};
use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use ipnet::IpNet;

use super::X_FORWARDED_FOR;
use crate::config::Clients;

const LONGEST_NETWORK: usize = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128".len();

/// A list of networks that may be long, such as a plan's.
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub fn new(networks: &[IpNet]) -> Self {
        let mut disjoint = IpNet::aggregate(&networks.to_vec());
        disjoint.sort_unstable_by_key(IpNet::network);
        Self(disjoint)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|network| network.network() <= address);
        self.0[..after].last().is_some_and(|network| network.contains(&address))
    }
}

/// Walks from the peer towards the client for as long as each hop is trusted. Only the entry that
/// a trusted hop wrote is believed: anything further left is the client's own claim.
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
