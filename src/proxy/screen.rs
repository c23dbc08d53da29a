//! The one pass over a request's headers, before anything reads them.
//!
//! What we read a key from has to be what the upstream reads it from. So fields that the upstream
//! will not see, or might take for another, go first.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use http::header::{AUTHORIZATION, COOKIE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::hop_by_hop;
use super::reply::is_grpc;
use crate::config::{Config, KeyPart};
use crate::upstream::TrailerScreen;

const FORWARDING: [&str; 6] =
    ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-real-ip", "forwarded", "via"];

pub struct Screen {
    /// The fields that say where a request came from, believed only from a trusted proxy.
    forwarding: Vec<HeaderName>,
    /// Those, and the fields that hold keys.
    protected: Vec<HeaderName>,
    /// Every field that we read or edit in a head, by its [`cgi_name`].
    head_only: Arc<HashSet<Vec<u8>>>,
}

/// What the pass saw, which spares later layers a lookup.
#[derive(Default)]
pub struct Seen {
    pub host: Option<HeaderValue>,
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
        let edits = config.routes.iter().map(|route| &route.request_headers);
        let edited = edits.flat_map(|edits| edits.remove.iter().chain(edits.set.keys()));
        let standard = [AUTHORIZATION, COOKIE, HOST];
        let head_only = protected.iter().chain(edited).chain(&standard);
        let head_only = Arc::new(head_only.map(|name| cgi_name(name.as_str()).collect()).collect());
        Self { forwarding, protected, head_only }
    }

    /// Some servers merge trailers into the head, where they would pass for fields that we checked.
    pub fn for_trailers(&self) -> TrailerScreen {
        let head_only = self.head_only.clone();
        Rc::new(move |trailers| {
            hop_by_hop::strip(trailers, &[], |name, _| !head_only.contains(&Vec::from_iter(cgi_name(name))));
        })
    }

    pub fn clean(&self, headers: &mut HeaderMap, peer_is_trusted: bool) -> Seen {
        let mut seen = Seen::default();
        let upgrade = hop_by_hop::strip(headers, &self.forwarding, |name, value| match name {
            "accept" | "user-agent" => true,
            "host" => {
                seen.host = Some(value.clone());
                true
            }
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
