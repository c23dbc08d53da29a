//! Upstreams: the servers behind a route, and when to stop trusting them.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::Duration;

use http::uri::PathAndQuery;
use strum::{EnumIter, IntoStaticStr};

use super::route::Target;

#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub name: String,
    /// At least one.
    pub servers: Vec<Server>,
    pub protocol: Protocol,
    pub connect_timeout: Duration,
    /// The longest silence, not the longest stream.
    pub timeout: Duration,
    pub ca_file: Option<PathBuf>,
    pub health_check: Option<HealthCheck>,
    pub circuit_breaker: Option<CircuitBreaker>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Server {
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
    pub tls: bool,
    /// A Unix socket to connect to. The host is then `localhost`.
    pub socket: Option<PathBuf>,
    /// Goes in front of what is forwarded. It has no final slash, and an upstream's servers share it.
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    Http1,
    Http2,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HealthCheck {
    pub path: PathAndQuery,
    pub interval: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CircuitBreaker {
    pub trip: Trip,
    pub min_requests: u64,
    pub window: Duration,
    pub open_for: Duration,
    pub fallback: Option<Target>,
}

/// What opens a breaker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trip {
    ErrorRatio(f64),
    ErrorCount(u64),
    SlowRatio { ratio: f64, slow_after: Duration },
}

impl Display for Server {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { host, port, tls, socket, path } = self;
        let scheme = if *tls { "https" } else { "http" };
        match socket {
            Some(socket) if path.is_empty() => write!(f, "unix:{}", socket.display()),
            Some(socket) => write!(f, "unix:{}:{path}", socket.display()),
            None if host.contains(':') => write!(f, "{scheme}://[{host}]:{port}{path}"),
            None => write!(f, "{scheme}://{host}:{port}{path}"),
        }
    }
}
