//! The addresses behind an upstream, and which of them are worth trying.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::config::Server;

const FAILURES_TO_EJECT: u32 = 3;
const EJECTED_FOR: Duration = Duration::from_secs(5);
const FAILING_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// `None` for a server whose name has to be looked up.
    pub fn of(server: &Server) -> Option<Self> {
        match &server.socket {
            Some(path) => Some(Self::Unix(path.clone())),
            None => Some(Self::Tcp(SocketAddr::new(server.host.parse().ok()?, server.port))),
        }
    }

    pub fn tcp(&self) -> Option<SocketAddr> {
        if let Self::Tcp(address) = self { Some(*address) } else { None }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// One address of one server.
pub struct Endpoint {
    pub server: Server,
    pub address: Address,
    /// Requests in flight from all workers. Counted only where there is a choice to make.
    pub load: AtomicUsize,
    failures_in_a_row: AtomicU32,
    next_trial: Mutex<Instant>,
    last_failure: Mutex<Instant>,
    failing_checks: AtomicBool,
}

impl Endpoint {
    fn new(server: &Server, address: Address) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            address,
            load: AtomicUsize::new(0),
            failures_in_a_row: AtomicU32::new(0),
            next_trial: Mutex::new(Instant::now()),
            last_failure: Mutex::new(Instant::now()),
            failing_checks: AtomicBool::new(false),
        })
    }

    /// The `Host` for a request that has none of its own.
    pub fn host(&self) -> HeaderValue {
        let host = match self.server.host.parse::<IpAddr>() {
            Ok(_) => self.address.to_string(),
            Err(_) => format!("{}:{}", self.server.host, self.server.port),
        };
        HeaderValue::try_from(host).unwrap_or(HeaderValue::from_static(""))
    }

    fn is_ejected(&self) -> bool {
        self.failures_in_a_row.load(Relaxed) >= FAILURES_TO_EJECT
    }

    pub fn is_healthy(&self) -> bool {
        !self.is_ejected() && !self.failing_checks.load(Relaxed)
    }

    /// Whether it is known to be failing now. An ejection ends only with a request, so an old one says nothing.
    pub fn is_failing(&self) -> bool {
        self.failing_checks.load(Relaxed)
            || self.is_ejected() && self.last_failure.lock().elapsed() < FAILING_FOR
    }

    /// True for one caller each time that an ejected endpoint is due to be tried again.
    pub fn claim_trial(&self) -> bool {
        if !self.is_ejected() || self.failing_checks.load(Relaxed) {
            return false;
        }
        let (mut next_trial, now) = (self.next_trial.lock(), Instant::now());
        let is_due = now >= *next_trial;
        if is_due {
            *next_trial = now + EJECTED_FOR;
        }
        is_due
    }

    pub fn answered(&self) {
        // Reading first keeps the cache line shared between workers while all is well.
        if self.failures_in_a_row.load(Relaxed) > 0
            && self.failures_in_a_row.swap(0, Relaxed) >= FAILURES_TO_EJECT
        {
            tracing::info!(server = %self.address, "upstream server is answering again");
        }
    }

    pub fn failed(&self, cause: &dyn Display) {
        self.count_failures(1, cause);
    }

    pub fn unreachable(&self, cause: &dyn Display) {
        self.count_failures(FAILURES_TO_EJECT, cause);
    }

    fn count_failures(&self, count: u32, cause: &dyn Display) {
        *self.last_failure.lock() = Instant::now();
        let add = |before: u32| before.saturating_add(count);
        let before = self.failures_in_a_row.update(Relaxed, Relaxed, add);
        if before < FAILURES_TO_EJECT && add(before) >= FAILURES_TO_EJECT {
            *self.next_trial.lock() = Instant::now() + EJECTED_FOR;
            tracing::warn!(server = %self.address, %cause, "upstream server is failing");
        }
    }

    pub fn checked(&self, result: Result<(), String>) {
        let was_failing = self.failing_checks.swap(result.is_err(), Relaxed);
        match result {
            Ok(()) if was_failing => {
                self.failures_in_a_row.store(0, Relaxed);
                tracing::info!(server = %self.address, "upstream server passes its health check");
            }
            Err(cause) if !was_failing => {
                tracing::warn!(server = %self.address, cause, "upstream server fails its health check");
            }
            _ => {}
        }
    }
}

/// The current endpoints. Workers keep a copy, and compare versions to see that it still holds.
pub struct EndpointList {
    endpoints: Mutex<Vec<Arc<Endpoint>>>,
    version: AtomicUsize,
    /// Fires once every name has been looked up, with or without success.
    pub looked_up: CancellationToken,
}

impl EndpointList {
    /// Starts with the servers that are given by address.
    pub fn new(servers: &[Server]) -> Self {
        let literal = |server: &Server| Some(Endpoint::new(server, Address::of(server)?));
        Self {
            endpoints: Mutex::new(servers.iter().filter_map(literal).collect()),
            version: AtomicUsize::new(1),
            looked_up: CancellationToken::new(),
        }
    }

    pub fn version(&self) -> usize {
        self.version.load(Acquire)
    }

    pub fn current(&self) -> Vec<Arc<Endpoint>> {
        self.endpoints.lock().clone()
    }

    /// Sets the addresses of `server`. Those it already had keep their health and connections.
    pub fn update(&self, server: &Server, addresses: &[SocketAddr]) {
        let addresses = Vec::from_iter(addresses.iter().copied().map(Address::Tcp));
        let mut endpoints = self.endpoints.lock();
        endpoints.retain(|known| known.server != *server || addresses.contains(&known.address));
        for address in addresses {
            let same = |known: &Arc<Endpoint>| known.server == *server && known.address == address;
            if !endpoints.iter().any(same) {
                endpoints.push(Endpoint::new(server, address));
            }
        }
        self.version.fetch_add(1, Release);
    }
}
