//! Counting open connections, to enforce the limits on them and to pick the least busy worker.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::StatusCode;
use tokio_rustls::TlsAcceptor;

use super::head::Refusal;
use super::tls;
use crate::capacity::{ByAddress, Held, chargeable, files};
use crate::config::{self, Clients, Config};

const FULL: Refusal = Refusal(StatusCode::SERVICE_UNAVAILABLE, "The server has too many connections.");
const ADDRESS_FULL: Refusal =
    Refusal(StatusCode::TOO_MANY_REQUESTS, "This address has too many connections.");
const UNTRUSTED: Refusal =
    Refusal(StatusCode::FORBIDDEN, "This port takes the PROXY protocol, and only from trusted_proxies.");

static CONNECTIONS: ByAddress = ByAddress::new();

/// The part of the configuration that applies to new connections.
pub struct Settings {
    pub(super) listeners: Vec<ListenerSettings>,
    pub(super) clients: Clients,
    max_connections: Option<usize>,
    max_connections_per_ip: Option<usize>,
    pub(super) idle_timeout: Duration,
    pub(super) preserve_header_case: bool,
}

pub(super) struct ListenerSettings {
    pub tls: Option<TlsAcceptor>,
    pub proxy_protocol: bool,
}

impl Settings {
    /// Reads and checks the certificates.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let settings = |listener: &config::Listener| {
            let has_tls = !listener.tls.is_empty();
            Ok(ListenerSettings {
                tls: has_tls.then(|| tls::acceptor(&listener.tls)).transpose()?,
                proxy_protocol: listener.proxy_protocol,
            })
        };
        Ok(Self {
            listeners: config.listen.iter().map(settings).collect::<anyhow::Result<_>>()?,
            clients: config.clients.clone(),
            max_connections: config.max_connections,
            max_connections_per_ip: config.max_connections_per_ip,
            idle_timeout: config.idle_timeout,
            preserve_header_case: config.preserve_header_case,
        })
    }
}

pub struct Registry {
    settings: ArcSwap<Settings>,
    by_worker: Box<[AtomicUsize]>,
}

/// Counts one connection until it is dropped.
pub struct Registration {
    registry: Arc<Registry>,
    pub worker: usize,
    /// Against its address's share of the files, and against `max_connections_per_ip`.
    charges: Option<(Held, Option<Held>)>,
}

impl Registry {
    pub fn new(settings: Settings, workers: usize) -> Arc<Self> {
        Arc::new(Self {
            settings: ArcSwap::from_pointee(settings),
            by_worker: (0..workers.max(1)).map(|_| AtomicUsize::new(0)).collect(),
        })
    }

    /// Open connections are left as they are.
    pub fn set_settings(&self, settings: Settings) {
        self.settings.store(Arc::new(settings));
    }

    /// Tunnels included.
    pub fn connections(&self) -> usize {
        self.by_worker.iter().map(|count| count.load(Relaxed)).sum()
    }

    pub(super) fn is_tls(&self, listener: usize) -> bool {
        self.settings.load().listeners[listener].tls.is_some()
    }

    /// Only one thread admits, so the total cannot rise between the test and the count.
    pub(super) fn admit(self: &Arc<Self>, listener: usize, peer: IpAddr) -> Result<Registration, Refusal> {
        let settings = self.settings.load();
        if settings.max_connections.is_some_and(|most| self.connections() >= most) {
            return Err(FULL);
        }
        if settings.listeners[listener].proxy_protocol && !settings.clients.trusts(peer) {
            return Err(UNTRUSTED);
        }
        let workers = 0..self.by_worker.len();
        let worker = workers.min_by_key(|&it| self.by_worker[it].load(Relaxed)).unwrap_or(0);
        self.by_worker[worker].fetch_add(1, Relaxed);
        let mut registration = Registration { registry: self.clone(), worker, charges: None };
        registration.count_client(peer)?;
        Ok(registration)
    }
}

impl Registration {
    pub(super) fn settings(&self) -> Arc<Settings> {
        self.registry.settings.load_full()
    }

    /// Charges the connection to `address`, unless that is a proxy, which speaks for many.
    pub(super) fn count_client(&mut self, address: IpAddr) -> Result<(), Refusal> {
        let settings = self.registry.settings.load();
        if self.charges.is_none()
            && let Some(client) = chargeable(&settings.clients, address)
        {
            let within = |most| CONNECTIONS.take(client, most).ok_or(ADDRESS_FULL);
            let connection = settings.max_connections_per_ip.map(within).transpose()?;
            self.charges = Some((files::charge(client, usize::MAX).ok_or(ADDRESS_FULL)?, connection));
        }
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.by_worker[self.worker].fetch_sub(1, Relaxed);
    }
}
