//! The client's address, found behind the proxies that we trust.
//!
//! Each proxy adds its own peer to the right of a header, and a client can write anything on the
//! left. So the header is read from the right, and only for as long as each hop is trusted.

use std::io::Write;
use std::net::IpAddr;

use http::{HeaderMap, HeaderName};
use ipnet::IpNet;

use crate::config::Clients;

pub static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const LONGEST_NETWORK: usize = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128".len();

/// A trusted proxy's header that does not name the client.
#[derive(Debug, PartialEq)]
pub struct Unreadable {
    /// It stands in for the client.
    pub last_trusted: IpAddr,
}

/// The header in which trusted proxies name the client.
pub fn address_header(clients: &Clients) -> &HeaderName {
    clients.client_ip_header.as_ref().unwrap_or(&X_FORWARDED_FOR)
}

pub fn client_address(clients: &Clients, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    if !clients.trusts(peer.to_canonical()) {
        return peer.to_canonical();
    }
    address_behind(clients, peer, headers).unwrap_or_else(|unreadable| unreadable.last_trusted)
}

/// The client that a trusted `peer` names.
pub fn address_behind(clients: &Clients, peer: IpAddr, headers: &HeaderMap) -> Result<IpAddr, Unreadable> {
    let mut address = peer.to_canonical();
    let name = address_header(clients);
    let parse = match name.as_str() {
        "forwarded" => forwarded_for,
        "cloudfront-viewer-address" => before_port,
        _ => with_optional_port,
    };
    let lines = headers.get_all(name).iter().rev();
    let mut entries = lines.flat_map(|line| items_from_right(line.as_bytes(), b',')).peekable();
    // A proxy may send a request of its own. But if its header is chosen by name, expect that one.
    let mut is_named = entries.peek().is_none() && clients.client_ip_header.is_none();
    for entry in entries.skip(clients.client_ip_skip) {
        address = parse(entry).ok_or(Unreadable { last_trusted: address })?.to_canonical();
        is_named = true;
        if !clients.trusts(address) {
            break;
        }
    }
    if is_named { Ok(address) } else { Err(Unreadable { last_trusted: address }) }
}

/// Splits outside quoted strings. Starting from the right, a quote that a client left open cannot
/// swallow what a proxy added after it.
fn items_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut at) = (false, text.len());
    let items = text.rsplit(move |&byte| {
        at -= 1;
        if byte == b'"' && !(quoted && text[..at].ends_with(b"\\")) {
            quoted = !quoted;
        }
        byte == separator && !quoted
    });
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// The `for` of one element of `Forwarded` (RFC 7239), which must have exactly one.
fn forwarded_for(element: &[u8]) -> Option<IpAddr> {
    let pairs = items_from_right(element, b';').filter_map(|pair| pair.split_at_checked("for=".len()));
    let mut nodes = pairs.filter(|(name, _)| name.eq_ignore_ascii_case(b"for="));
    match (nodes.next()?.1, nodes.next()) {
        ([b'"', node @ .., b'"'] | node, None) => with_optional_port(node),
        _ => None,
    }
}

fn with_optional_port(entry: &[u8]) -> Option<IpAddr> {
    let has_port = || entry.starts_with(b"[") || entry.iter().filter(|&&byte| byte == b':').count() == 1;
    address(entry).or_else(|| has_port().then(|| before_port(entry))?)
}

/// CloudFront always adds the port, and puts no brackets around an IPv6 address.
fn before_port(entry: &[u8]) -> Option<IpAddr> {
    address(&entry[..entry.iter().rposition(|&byte| byte == b':')?])
}

fn address(text: &[u8]) -> Option<IpAddr> {
    let ([b'[', bare @ .., b']'] | bare) = text;
    str::from_utf8(bare).ok()?.parse().ok()
}

/// The text that an address is hashed and shown as: `203.0.113.7`, or `2001:db8::/64`.
pub struct AddressText {
    /// There is room for any network.
    bytes: [u8; LONGEST_NETWORK],
    length: usize,
}

impl AddressText {
    pub fn new(address: IpAddr, clients: &Clients) -> Self {
        let mut text = Self { bytes: [0; LONGEST_NETWORK], length: 0 };
        match clients.network_of(address) {
            // This is the default key, and `write!` would cost more than its hash.
            IpNet::V4(single) => {
                for octet in single.addr().octets() {
                    text.push(itoa::Buffer::new().format(octet));
                    text.push(".");
                }
                text.length -= 1;
            }
            IpNet::V6(network) => {
                let mut room = &mut text.bytes[..];
                let _ = write!(room, "{network}");
                text.length = LONGEST_NETWORK - room.len();
            }
        }
        text
    }

    fn push(&mut self, part: &str) {
        self.bytes[self.length..][..part.len()].copy_from_slice(part.as_bytes());
        self.length += part.len();
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

/// The IPv4 /24 or the IPv6 /48 around `address`.
pub fn subnet_text(address: IpAddr) -> String {
    IpNet::new_assert(address, if address.is_ipv4() { 24 } else { 48 }).trunc().to_string()
}
