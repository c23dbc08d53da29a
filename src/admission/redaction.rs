//! Keeps keys out of the access log, which holds the path and the host that they may travel in.
//!
//! A key is as secret on a route that does not count it, or on none, as on one that does. So what
//! to hide is gathered from the whole configuration.

use std::borrow::Cow;

use http::HeaderName;
use memchr::memmem;
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::attributes::Attributes;
use super::limit::CompiledLimit;
use crate::canonical::path;
use crate::config::{Attribute, Config, HostPattern, PathPattern, Route, RouteLimit, Segment};
use crate::pattern::PatternError;
use crate::route::Router;

/// A shorter key turns up inside other words by chance, so it counts only as whole segments.
const DISTINCTIVE_BYTES: usize = 8;

pub struct Redaction {
    /// The hidden parts that a client sends, and the places of its tokens, each once.
    parts: Vec<Attribute>,
    /// The routes whose path holds a hidden key, for every method. `None` if there are none.
    keyed_paths: Option<Router>,
    host_is_hidden: bool,
}

impl Redaction {
    pub fn new(limits: &[CompiledLimit], config: &Config) -> Result<Self, PatternError> {
        let mut parts = Vec::new();
        let tokens = config.issuers.iter().map(|issuer| &issuer.from);
        let keys =
            limits.iter().flat_map(|limit| limit.config.identifiers().filter(|part| limit.hides(part)));
        for part in keys.chain(tokens) {
            if !matches!(part, Attribute::Host | Attribute::Path | Attribute::Segment(_) | Attribute::Body(_))
                && !parts.contains(part)
            {
                parts.push(part.clone());
            }
        }
        let is_hidden_key = |limit: &CompiledLimit, part| {
            limit.config.identifiers().any(|each| each == part) && limit.hides(part)
        };
        let hides_path = |charge: &RouteLimit| {
            let limit = &limits[charge.limit];
            let is_in_path = |part: &Attribute| matches!(part, Attribute::Path | Attribute::Segment(_));
            limit.config.identifiers().any(|part| is_in_path(part) && limit.hides(part))
        };
        let keyed = config.routes.iter().filter(|route| route.limits.iter().any(hides_path));
        let keyed = Vec::from_iter(keyed.map(|route| Route { methods: Vec::new(), ..route.clone() }));
        Ok(Self {
            parts,
            keyed_paths: (!keyed.is_empty()).then(|| Router::ignoring_case(&keyed)).transpose()?,
            host_is_hidden: limits.iter().any(|limit| is_hidden_key(limit, &Attribute::Host)),
        })
    }

    pub fn hides_header(&self, name: &HeaderName) -> bool {
        self.parts.iter().any(|part| matches!(part, Attribute::Header(hidden) if hidden == name))
            || (self.host_is_hidden && matches!(name.as_str(), "host" | "x-forwarded-host" | "forwarded"))
    }

    /// Whether the host or the path of any address may be a hidden key.
    pub fn hides_addresses(&self) -> bool {
        self.host_is_hidden || self.keyed_paths.is_some()
    }

    /// Whether `text` may hold one of the request's hidden keys, encoded or not. One that cannot be read may be anywhere.
    pub fn holds_key(&self, request: &Attributes, text: &[u8]) -> bool {
        let decoded = Cow::from(percent_encoding::percent_decode(text));
        let holds = |text: &[u8], key: &[u8]| match key.len() {
            DISTINCTIVE_BYTES.. => memmem::find(text, key).is_some(),
            _ => text == key || text.split(|&byte| byte == b'/').any(|segment| segment == key),
        };
        self.parts.iter().any(|part| match request.read(part) {
            Ok(keys) => keys.iter().any(|key| holds(text, key) || holds(&decoded, key)),
            Err(_) => true,
        })
    }

    pub fn hides_claims(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Attribute::Claim(_)))
    }

    /// The host or, if that is a hidden key, as much of it as its route spells out.
    pub fn host<'a>(&self, request: &Attributes<'a>) -> Cow<'a, str> {
        if !self.host_is_hidden {
            return request.head.host.into();
        }
        request.route.map_or(&HostPattern::Any, |route| &route.host).to_string().into()
    }

    /// The path without its parameters, where session ids travel, and with `*` for each segment
    /// that may hold a hidden key.
    pub fn path<'a>(&self, request: &Attributes<'a>) -> Cow<'a, str> {
        let (head, pattern) = (request.head, request.route.map(|route| &route.path));
        if let Some(keyed_paths) = &self.keyed_paths {
            let matched = path::of_request(head.path);
            if pattern.is_none() || keyed_paths.find(head.method, head.host, &matched) != Ok(None) {
                return only_pattern(pattern, &matched).into();
            }
        }
        let mut keys = SmallVec::<[_; 2]>::new();
        for part in &self.parts {
            match request.read(part) {
                Ok(values) => keys.extend(values),
                Err(_) => return only_pattern(pattern, &path::of_request(head.path)).into(),
            }
        }
        without_keys(head.path, &keys)
    }
}

fn without_keys<'a>(path: &'a str, keys: &[Cow<[u8]>]) -> Cow<'a, str> {
    // Searched whole, since a key may span segments.
    let decoded = Cow::from(percent_decode_str(path));
    let is_edge = |at: usize| matches!(decoded.get(at), None | Some(b'/' | b';'));
    let mut is_secret = Vec::new();
    for key in keys.iter().filter(|key| key.len() <= decoded.len()) {
        for start in memmem::find_iter(&decoded, key) {
            let end = start + key.len();
            if key.len() >= DISTINCTIVE_BYTES || (is_edge(start.saturating_sub(1)) && is_edge(end)) {
                is_secret.resize(decoded.len(), false);
                is_secret[start..end].fill(true);
            }
        }
    }
    if is_secret.is_empty() && !path.contains(';') {
        return path.into();
    }
    let mut start = 0;
    let shown = path.split('/').map(|segment| {
        let name = segment.split(';').next().unwrap_or_default();
        let span = start..start + percent_decode_str(name).count();
        start += percent_decode_str(segment).count() + 1;
        if is_secret.get(span).is_some_and(|bytes| bytes.contains(&true)) { "*" } else { name }
    });
    shown.collect::<Vec<_>>().join("/").into()
}

/// As much of a matched path as its route's pattern gives away already.
fn only_pattern(pattern: Option<&PathPattern>, matched: &[u8]) -> String {
    let mut known = match pattern {
        Some(PathPattern::Prefix(segments) | PathPattern::Exact(segments)) => segments.iter(),
        Some(PathPattern::Regex(_)) | None => [].iter(),
    };
    let shown = path::segments(matched).map(|_| match known.next() {
        Some(Segment::Literal(name)) => String::from_utf8_lossy(name),
        _ => "*".into(),
    });
    format!("/{}", shown.collect::<Vec<_>>().join("/"))
}
