//! The one pass over a request's headers, before anything reads them.
//!
//! What we read a key from has to be what the upstream reads it from. So fields that the upstream
//! will not see, or might take for another, go first.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::hop_by_hop;
use super::reply::is_grpc;
use crate::config::{Config, KeyPart};

const FORWARDING: [&str; 6] =
    ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-real-ip", "forwarded", "via"];

pub struct Screen {
    /// The fields that say where a request came from, believed only from a trusted proxy.
    forwarding: Vec<HeaderName>,
    /// Those, and the fields that hold keys.
    protected: Vec<HeaderName>,
}

/// What the pass saw, which spares later layers a lookup.
#[derive(Default)]
pub struct Seen {
    pub upgrade: Option<HeaderValue>,
    pub grpc: bool,
    /// A trusted proxy sent forwarding fields.
    pub forwarding: bool,
}

impl Screen {
    pub fn new(config: &Config) -> Self {
        let mut forwarding = FORWARDING.map(HeaderName::from_static).to_vec();
        forwarding.extend(config.clients.client_ip_header.clone());
        let mut protected = forwarding.clone();
        for part in config.limits.iter().flat_map(|limit| &limit.key) {
            if let KeyPart::Header(name) = part
                && !protected.contains(name)
            {
                protected.push(name.clone());
            }
        }
        Self { forwarding, protected }
    }

    pub fn clean(&self, headers: &mut HeaderMap, peer_is_trusted: bool) -> Seen {
        let mut seen = Seen::default();
        let upgrade = hop_by_hop::strip(headers, |name, value| match name {
            "host" | "accept" | "user-agent" => true,
            "content-type" => {
                seen.grpc = is_grpc(value);
                true
            }
            _ if lists(&self.forwarding, name) => {
                seen.forwarding = peer_is_trusted;
                peer_is_trusted
            }
            _ => lists(&self.protected, name) || !self.protected.iter().any(|p| merges(p, name)),
        });
        seen.upgrade = upgrade.filter(|protocols| !hop_by_hop::tokens(protocols).any(carries_http));
        seen
    }
}

fn lists(names: &[HeaderName], name: &str) -> bool {
    names.iter().any(|listed| listed.as_str() == name)
}

/// Whether CGI and its heirs, which read `-` as `_`, take these for one field.
fn merges(protected: &HeaderName, name: &str) -> bool {
    let as_cgi = |byte| if byte == b'-' { b'_' } else { byte };
    let protected = protected.as_str();
    protected.len() == name.len() && protected.bytes().map(as_cgi).eq(name.bytes().map(as_cgi))
}

/// A tunnel of HTTP would carry any number of requests past every limit.
fn carries_http(protocol: &str) -> bool {
    let name = protocol.split('/').next().unwrap_or(protocol);
    let carriers = ["h2c", "h2", "http", "tls"];
    carriers.iter().any(|known| name.eq_ignore_ascii_case(known))
}
