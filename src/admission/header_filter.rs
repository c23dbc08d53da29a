//! The one pass over a request's headers, before anything reads them.
//!
//! A limit must read a key from the same field as the upstream does. So this drops the fields that
//! the upstream will not see, those that it might take for another, and a client's own word on
//! where it came from.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::header::{AUTHORIZATION, COOKIE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::client_address::{Unreadable, address_behind, address_header};
use crate::config::{Attribute, Clients, Config};
use crate::grpc::is_grpc;
use crate::hop_by_hop;

const FORWARDING: [&str; 6] =
    ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-real-ip", "forwarded", "via"];

pub struct HeaderFilter {
    clients: Clients,
    /// A decider has checked its peer already.
    trusts_every_peer: bool,
    /// The fields that say where a request came from, believed only from a trusted proxy.
    forwarding: Vec<HeaderName>,
    /// Those, the fields that keys and conditions read, and the fields that a route edits.
    protected: Vec<HeaderName>,
    /// Every field that we read or edit in a head, by its [`cgi_name`].
    head_only: HashSet<Vec<u8>>,
    has_warned: AtomicBool,
}

/// What the filter learnt of a request, which spares later steps a lookup.
pub struct Arrival {
    /// The client's, behind any trusted proxies.
    pub address: IpAddr,
    /// A trusted proxy's header did not name the client, so `address` is a proxy's.
    pub address_unreadable: bool,
    pub host: Option<HeaderValue>,
    pub upgrade: Option<HeaderValue>,
    pub grpc: bool,
    /// A trusted proxy sent forwarding fields.
    pub forwarded: bool,
}

impl HeaderFilter {
    pub fn new(config: &Config) -> Self {
        let mut forwarding = FORWARDING.map(HeaderName::from_static).to_vec();
        forwarding.extend(config.clients.client_ip_header.clone());
        let key_headers = config.attributes.iter().filter_map(|part| match part {
            Attribute::Header(name) => Some(name),
            _ => None,
        });
        let hyphenated = config.attributes.iter().filter_map(Attribute::hyphenated_header);
        let edits = config.routes.iter().map(|route| &route.request_headers);
        let edited = edits.flat_map(|edits| edits.dropped());
        let protected: HashSet<_> =
            forwarding.iter().chain(key_headers).chain(edited).cloned().chain(hyphenated).collect();
        let protected = Vec::from_iter(protected);
        let standard = [AUTHORIZATION, COOKIE, HOST];
        let head_only = protected.iter().chain(&standard);
        let head_only = head_only.map(|name| cgi_name(name.as_str()).collect()).collect();
        Self {
            clients: config.clients.clone(),
            trusts_every_peer: false,
            forwarding,
            protected,
            head_only,
            has_warned: false.into(),
        }
    }

    /// The proxy that asks writes `X-Forwarded-For` itself, and passes on a client's word in any other field.
    pub fn for_questions(config: &Config) -> Self {
        let clients = Clients { client_ip_header: None, client_ip_skip: 0, ..config.clients.clone() };
        Self { clients, trusts_every_peer: true, ..Self::new(config) }
    }

    /// Some servers merge trailers into the head, where they would pass for fields that we checked.
    pub fn apply_to_trailers(&self, trailers: &mut HeaderMap) {
        hop_by_hop::strip(trailers, &[], |name, _| !self.head_only.contains(&Vec::from_iter(cgi_name(name))));
    }

    pub fn apply(&self, headers: &mut HeaderMap, peer: IpAddr) -> Arrival {
        let peer_is_trusted = self.trusts_every_peer || self.clients.trusts(peer);
        let mut arrival = Arrival {
            address: peer,
            address_unreadable: false,
            host: None,
            upgrade: None,
            grpc: false,
            forwarded: false,
        };
        let upgrade = hop_by_hop::strip(headers, &self.forwarding, |name, value| match name {
            "accept" | "user-agent" => true,
            "host" => {
                arrival.host = Some(value.clone());
                true
            }
            "content-type" => {
                arrival.grpc = is_grpc(value);
                true
            }
            _ if lists(&self.forwarding, name) => {
                arrival.forwarded = peer_is_trusted;
                peer_is_trusted
            }
            _ => lists(&self.protected, name) || !self.protected.iter().any(|p| merges(p, name)),
        });
        arrival.upgrade = upgrade.filter(|protocols| !hop_by_hop::tokens(protocols).any(carries_http));
        if arrival.forwarded {
            match address_behind(&self.clients, peer, headers) {
                Ok(address) => arrival.address = address,
                Err(Unreadable { last_trusted }) => {
                    (arrival.address, arrival.address_unreadable) = (last_trusted, true);
                    self.warn_once(last_trusted);
                }
            }
        }
        arrival
    }

    /// The header's text is left out, as a client may have written it.
    fn warn_once(&self, proxy: IpAddr) {
        if !self.has_warned.load(Relaxed) && !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                "cannot read a client's address in {} from the trusted proxy {proxy}, so such clients count \
                 as that proxy; check client_ip_header and client_ip_skip",
                address_header(&self.clients)
            );
        }
    }
}

fn lists(names: &[HeaderName], name: &str) -> bool {
    names.iter().any(|listed| listed.as_str() == name)
}

/// Whether CGI and servers like it, which read `-` as `_`, take these for one field.
fn merges(protected: &HeaderName, name: &str) -> bool {
    let protected = protected.as_str();
    protected.len() == name.len() && cgi_name(protected).eq(cgi_name(name))
}

fn cgi_name(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().map(|byte| if byte == b'-' { b'_' } else { byte })
}

/// A tunnel of HTTP would carry any number of requests past every limit.
fn carries_http(protocol: &str) -> bool {
    let name = protocol.split('/').next().unwrap_or(protocol);
    let carriers = ["h2c", "h2", "http", "tls"];
    carriers.iter().any(|known| name.eq_ignore_ascii_case(known))
}
