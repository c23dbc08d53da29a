//! Who may connect, how many at once, and to which worker they go.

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
const GREEDY: Refusal = Refusal(StatusCode::TOO_MANY_REQUESTS, "This address has too many connections.");
const UNTRUSTED: Refusal =
    Refusal(StatusCode::FORBIDDEN, "This port takes the PROXY protocol, and only from trusted_proxies.");

static CONNECTIONS: ByAddress = ByAddress::new();

/// The part of the configuration that new connections meet.
pub struct Rules {
    pub(super) entrances: Vec<Entrance>,
    pub(super) clients: Clients,
    max_connections: Option<usize>,
    max_connections_per_ip: Option<usize>,
    pub(super) idle_timeout: Duration,
    pub(super) preserve_header_case: bool,
}

pub(super) struct Entrance {
    pub tls: Option<TlsAcceptor>,
    pub proxy_protocol: bool,
}

impl Rules {
    /// Reads and checks the certificates.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let entrance = |listener: &config::Listener| {
            let has_tls = !listener.tls.is_empty();
            Ok(Entrance {
                tls: has_tls.then(|| tls::acceptor(&listener.tls)).transpose()?,
                proxy_protocol: listener.proxy_protocol,
            })
        };
        Ok(Self {
            entrances: config.listen.iter().map(entrance).collect::<anyhow::Result<_>>()?,
            clients: config.clients.clone(),
            max_connections: config.max_connections,
            max_connections_per_ip: config.max_connections_per_ip,
            idle_timeout: config.idle_timeout,
            preserve_header_case: config.preserve_header_case,
        })
    }
}

pub struct Gate {
    rules: ArcSwap<Rules>,
    by_worker: Box<[AtomicUsize]>,
}

/// Counts one connection until it is dropped.
pub struct Ticket {
    gate: Arc<Gate>,
    pub worker: usize,
    /// Against its address's share of the files, and against `max_connections_per_ip`.
    charges: Option<(Held, Option<Held>)>,
}

impl Gate {
    pub fn new(rules: Rules, workers: usize) -> Arc<Self> {
        Arc::new(Self {
            rules: ArcSwap::from_pointee(rules),
            by_worker: (0..workers.max(1)).map(|_| AtomicUsize::new(0)).collect(),
        })
    }

    /// Open connections are left as they are.
    pub fn set_rules(&self, rules: Rules) {
        self.rules.store(Arc::new(rules));
    }

    /// Tunnels included.
    pub fn connections(&self) -> usize {
        self.by_worker.iter().map(|count| count.load(Relaxed)).sum()
    }

    pub(super) fn is_tls(&self, entrance: usize) -> bool {
        self.rules.load().entrances[entrance].tls.is_some()
    }

    /// Only one thread admits, so the total cannot rise between the test and the count.
    pub(super) fn admit(self: &Arc<Self>, entrance: usize, peer: IpAddr) -> Result<Ticket, Refusal> {
        let rules = self.rules.load();
        if rules.max_connections.is_some_and(|most| self.connections() >= most) {
            return Err(FULL);
        }
        if rules.entrances[entrance].proxy_protocol && !rules.clients.trusts(peer) {
            return Err(UNTRUSTED);
        }
        let workers = 0..self.by_worker.len();
        let worker = workers.min_by_key(|&it| self.by_worker[it].load(Relaxed)).unwrap_or(0);
        self.by_worker[worker].fetch_add(1, Relaxed);
        let mut ticket = Ticket { gate: self.clone(), worker, charges: None };
        ticket.count_client(peer)?;
        Ok(ticket)
    }
}

impl Ticket {
    pub(super) fn rules(&self) -> Arc<Rules> {
        self.gate.rules.load_full()
    }

    /// Charges the connection to `address`, unless that is a proxy, which speaks for many.
    pub(super) fn count_client(&mut self, address: IpAddr) -> Result<(), Refusal> {
        let rules = self.gate.rules.load();
        if self.charges.is_none()
            && let Some(client) = chargeable(&rules.clients, address)
        {
            let within = |most| CONNECTIONS.take(client, most).ok_or(GREEDY);
            let connection = rules.max_connections_per_ip.map(within).transpose()?;
            self.charges = Some((files::charge(client).ok_or(GREEDY)?, connection));
        }
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.gate.by_worker[self.worker].fetch_sub(1, Relaxed);
    }
}
