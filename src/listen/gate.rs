//! Who may connect, how many at once, and to which worker they go.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use http::StatusCode;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;

use super::head::Refusal;
use super::tls;
use crate::config::{self, Clients, Config};

const FULL: Refusal = Refusal(StatusCode::SERVICE_UNAVAILABLE, "The server has too many connections.");
const GREEDY: Refusal = Refusal(StatusCode::TOO_MANY_REQUESTS, "This address has too many connections.");
const UNTRUSTED: Refusal =
    Refusal(StatusCode::FORBIDDEN, "This port takes the PROXY protocol, and only from trusted_proxies.");

/// The part of the configuration that new connections meet.
pub struct Rules {
    pub(super) entrances: Vec<Entrance>,
    clients: Clients,
    max_connections: Option<usize>,
    max_connections_per_ip: Option<usize>,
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
        })
    }
}

pub struct Gate {
    rules: ArcSwap<Rules>,
    by_worker: Box<[AtomicUsize]>,
    by_client: Mutex<HashMap<IpNet, usize>>,
}

/// Counts one connection until it is dropped.
pub struct Ticket {
    gate: Arc<Gate>,
    pub worker: usize,
    client: Option<IpNet>,
}

impl Gate {
    pub fn new(rules: Rules, workers: usize) -> Arc<Self> {
        Arc::new(Self {
            rules: ArcSwap::from_pointee(rules),
            by_worker: (0..workers.max(1)).map(|_| AtomicUsize::new(0)).collect(),
            by_client: Mutex::default(),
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
        let mut ticket = Ticket { gate: self.clone(), worker, client: None };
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
        if let Some(most) = rules.max_connections_per_ip
            && self.client.is_none()
            && !rules.clients.trusts(address)
        {
            let client = rules.clients.network_of(address);
            let mut by_client = self.gate.by_client.lock();
            if by_client.get(&client).copied().unwrap_or(0) >= most {
                return Err(GREEDY);
            }
            *by_client.entry(client).or_default() += 1;
            self.client = Some(client);
        }
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.gate.by_worker[self.worker].fetch_sub(1, Relaxed);
        if let Some(client) = self.client
            && let Entry::Occupied(mut count) = self.gate.by_client.lock().entry(client)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
