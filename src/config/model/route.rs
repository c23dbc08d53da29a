//! Routes: which requests, under which limits, to where.

use std::fmt::{self, Display, Formatter};
use std::mem::{Discriminant, discriminant};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::condition::Guard;
use super::rewrite::Rewrite;
use super::segment::{Segment, write_path};
use super::template::{HeaderTemplates, Placeholder, Template};
use crate::pattern::Pattern;

#[derive(Clone, Debug)]
pub struct Route {
    /// Unique. Made from the host, methods and path when the file gives none.
    pub name: String,
    pub host: HostPattern,
    pub path: PathPattern,
    /// `path` then keeps its letter case, and a pattern is tried on the literal form of a path.
    pub case_sensitive: bool,
    /// Empty for every method.
    pub methods: Vec<Method>,
    /// A request that does not pass is routed as if this route were not there.
    pub guard: Guard,
    /// `allow` and `deny`.
    pub access: Guard,
    pub target: Target,
    /// The route's own limits and those with `all_routes`, each once.
    pub limits: Vec<RouteLimit>,
    /// Drop the segments that `path` matched before forwarding.
    pub strip_prefix: bool,
    pub rewrite: Option<Rewrite>,
    /// Beginnings of an upstream's redirects, and what replaces each.
    pub rewrite_location: Vec<(String, Template<HeaderValue>)>,
    pub request_headers: HeaderEdits,
    pub response_headers: HeaderEdits,
    pub max_body: Option<u64>,
    /// In place of the top level's.
    pub max_inspected_body: Option<u64>,
    /// Those of every template that a request on this route can meet, each once.
    pub placeholders: Vec<Placeholder>,
}

/// Lower case, with no port or final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostPattern {
    Any,
    Exact(String),
    /// `*.example.com`, held as `example.com`.
    SubdomainsOf(String),
}

#[derive(Clone, Debug)]
pub enum PathPattern {
    Prefix(Vec<Segment>),
    Exact(Vec<Segment>),
    /// Unless the route is case-sensitive, it ignores case and is tried on the matched form of the path.
    Regex(Pattern),
}

/// A route's use of a limit, and what each request costs under it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RouteLimit {
    /// An index into [`Config::limits`](super::Config::limits).
    pub limit: usize,
    /// At least 1, and exactly 1 for a concurrency limit.
    pub cost: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// An index into [`Config::upstreams`](super::Config::upstreams).
    Upstream(usize),
    Respond(Respond),
    /// Every listener decides, and the proxy that asked has an upstream of its own.
    Asker,
    /// Tells callers their own figures under these of [`Config::limits`](super::Config::limits). Only a route has it.
    Quota(Vec<usize>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Respond {
    pub status: StatusCode,
    pub headers: HeaderTemplates,
    pub body: Template<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeaderEdits {
    pub set: HeaderTemplates,
    pub add: HeaderTemplates,
    /// Only for a response that is a success or a redirect.
    pub add_on_success: HeaderTemplates,
    pub remove: Vec<HeaderName>,
}

impl HeaderEdits {
    /// The headers whose present values do not pass.
    pub fn dropped(&self) -> impl Iterator<Item = &HeaderName> {
        self.remove.iter().chain(self.set.iter().map(|(name, _)| name))
    }
}

impl Display for HostPattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Exact(host) => f.write_str(host),
            Self::SubdomainsOf(parent) => write!(f, "*.{parent}"),
        }
    }
}

/// Requests that a route takes: a host, a path and a method. Two routes that share one tie.
#[derive(PartialEq, Eq, Hash)]
pub struct Territory<'a> {
    host: &'a HostPattern,
    path: (Discriminant<PathPattern>, &'a [Segment], &'a str),
    /// `None` for every method.
    pub method: Option<&'a Method>,
}

impl Route {
    pub fn territories(&self) -> impl Iterator<Item = Territory<'_>> {
        let kind = discriminant(&self.path);
        let path = match &self.path {
            PathPattern::Prefix(segments) | PathPattern::Exact(segments) => (kind, &segments[..], ""),
            PathPattern::Regex(regex) => (kind, &[][..], regex.as_str()),
        };
        let every_method = self.methods.is_empty().then_some(None);
        let implied_head = self.methods.contains(&Method::GET).then_some(&Method::HEAD);
        let methods = self.methods.iter().chain(implied_head).map(Some).chain(every_method);
        methods.map(move |method| Territory { host: &self.host, path, method })
    }

    /// What it matches, such as `GET,POST api.example.com/users/*`.
    pub fn pattern(&self) -> impl Display {
        fmt::from_fn(|f| {
            if !self.methods.is_empty() {
                let methods: Vec<_> = self.methods.iter().map(http::Method::as_str).collect();
                write!(f, "{} ", methods.join(","))?;
            }
            if !matches!(self.host, HostPattern::Any) {
                self.host.fmt(f)?;
            }
            match &self.path {
                PathPattern::Prefix(segments) => write_path(f, segments),
                PathPattern::Exact(segments) => {
                    write_path(f, segments).and_then(|()| f.write_str(" (exact)"))
                }
                PathPattern::Regex(regex) => write!(f, "~{regex}"),
            }
        })
    }
}
