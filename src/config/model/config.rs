//! The whole configuration, and the settings of the process.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;
use jiff::Timestamp;
use strum::{EnumIter, IntoStaticStr};

use super::attribute::Attribute;
use super::condition::Guard;
use super::decider::Dialect;
use super::jwt::Issuer;
use super::limit::Limit;
use super::measure::Measure;
use super::redis::Redis;
use super::route::Route;
use super::secret::Secret;
use super::upstream::Upstream;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:8080";
pub const DEFAULT_ADMIN: &str = "127.0.0.1:4290";
const DEFAULT_MAX_INSPECTED_BODY: u64 = 1 << 20;
/// A prompt may hold images and documents.
const DEFAULT_MAX_LLM_BODY: u64 = 32 << 20;
pub const DEFAULT_MAX_LOCAL_KEYS: usize = 1_000_000;

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: Vec<Listener>,
    pub admin: Option<Admin>,
    pub redis: Option<Redis>,
    pub clients: Clients,
    /// Named upstreams, then one for each distinct URL written in place, named after it.
    pub upstreams: Vec<Upstream>,
    pub limits: Vec<Limit>,
    pub routes: Vec<Route>,
    /// `allow` and `deny`, for every request.
    pub access: Guard,
    /// Those under `jwt`.
    pub issuers: Vec<Issuer>,
    pub max_inspected_body: Option<u64>,
    /// Every attribute that something in the file reads, each once.
    pub attributes: Vec<Attribute>,
    /// `None` is one for each CPU that the process may use.
    pub workers: Option<usize>,
    pub max_local_keys: usize,
    pub rate_limit_headers: RateLimitHeaders,
    /// Lower-case origins, or `*`.
    pub cors_origins: Vec<String>,
    pub max_connections: Option<usize>,
    pub max_connections_per_ip: Option<usize>,
    /// How long a client's connection may stay open between requests.
    pub idle_timeout: Duration,
    /// HTTP/1 field names are passed on as they were written, not in lower case.
    pub preserve_header_case: bool,
    pub shutdown: Shutdown,
    pub access_log: Option<AccessLog>,
    /// The request headers that the access log holds.
    pub logged_headers: Vec<HeaderName>,
    pub log_format: LogFormat,
    /// Each certificate of ours by its file, and when it expires.
    pub expiries: Vec<(PathBuf, Timestamp)>,
    /// The file itself and every file it names as input. A change to any of them reloads.
    pub sources: Vec<PathBuf>,
}

impl Config {
    /// The most bytes of a body that are read ahead on `route`, or by the top level.
    pub fn largest_inspected_body(&self, route: Option<&Route>) -> u64 {
        let written = route.and_then(|route| route.max_inspected_body).or(self.max_inspected_body);
        let max_body = route.and_then(|route| route.max_body).unwrap_or(u64::MAX);
        let is_llm = route.is_some_and(|route| self.counts_llm_tokens(route));
        written
            .unwrap_or(if is_llm { DEFAULT_MAX_LLM_BODY } else { DEFAULT_MAX_INSPECTED_BODY })
            .min(max_body)
    }

    pub fn counts_llm_tokens(&self, route: &Route) -> bool {
        route.limits.iter().any(|used| matches!(self.limits[used.limit].measure, Measure::LlmTokens { .. }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    /// Empty for clear text. The first is served when SNI matches none.
    pub tls: Vec<Certificate>,
    pub proxy_protocol: bool,
    /// It answers another proxy's questions, and forwards nothing.
    pub decide: Option<Dialect>,
    pub redirect_to_https: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Admin {
    pub address: SocketAddr,
    pub token: Option<Secret>,
}

/// How a request's address is found.
#[derive(Clone, Debug, PartialEq)]
pub struct Clients {
    pub trusted_proxies: Vec<IpNet>,
    /// Read in place of `X-Forwarded-For`. `forwarded` and `cloudfront-viewer-address` have their own syntax.
    pub client_ip_header: Option<HeaderName>,
    /// How many entries a balancer adds to that header after the client's.
    pub client_ip_skip: usize,
    pub ipv6_prefix: u8,
}

impl Clients {
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }

    /// The addresses that count as one client with `address`.
    pub fn network_of(&self, address: IpAddr) -> IpNet {
        match address.to_canonical() {
            v6 @ IpAddr::V6(_) => IpNet::new(v6, self.ipv6_prefix).map_or(v6.into(), |net| net.trunc()),
            v4 => v4.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimitHeaders {
    pub x_ratelimit: bool,
    pub ietf: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shutdown {
    pub delay: Duration,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AccessLog {
    Stdout,
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}
