//! One Redis server, and the task that keeps a connection to it.
//!
//! The first failed call drops the connection, so later requests do not wait. A fresh connection
//! is used only once it has passed the probe.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use fred::types::config::Server;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::connections::Connections;
use super::endpoint::Endpoint;
use super::error::CallError;
use super::probe::{Eviction, Probe};
use super::status::Status;

const PROBE_EVERY: Duration = Duration::from_secs(1);
/// How often the connection is looked at, and the first pause before connecting again.
const WATCH_EVERY: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Node {
    pub server: Server,
    pub status: Status,
    /// The lowest hash tag that this server holds, if it holds any.
    pub first_tag: Mutex<Option<usize>>,
    connections: ArcSwapOption<Connections>,
    /// Redis's clock less this machine's, in microseconds.
    clock_offset: AtomicI64,
    is_evicting: AtomicBool,
}

/// Connects a node and probes it, for as long as the node is held.
struct Supervisor {
    endpoint: Arc<Endpoint>,
    probe: Arc<Probe>,
    eviction: Eviction,
}

impl Node {
    pub fn start(
        server: Server,
        first_tag: Option<usize>,
        endpoint: Arc<Endpoint>,
        probe: Arc<Probe>,
    ) -> Arc<Self> {
        let node = Arc::new(Self {
            server,
            status: Status::default(),
            first_tag: Mutex::new(first_tag),
            connections: ArcSwapOption::empty(),
            clock_offset: AtomicI64::new(0),
            is_evicting: AtomicBool::new(false),
        });
        tokio::spawn(Supervisor { endpoint, probe, eviction: Eviction::Never }.run(Arc::downgrade(&node)));
        node
    }

    /// The connections, unless the first has ended, which is then reported.
    pub fn connections(&self) -> Option<Arc<Connections>> {
        let connections = self.connections.load_full()?;
        let Some(error) = connections.first.failure() else { return Some(connections) };
        self.fail(&connections, &error);
        None
    }

    pub fn is_up(&self) -> bool {
        self.connections.load().is_some()
    }

    /// A node whose first connection is still opening is neither up nor away.
    pub fn is_away(&self) -> bool {
        !self.is_up() && self.status.is_failing()
    }

    pub fn is_evicting(&self) -> bool {
        self.is_evicting.load(Relaxed)
    }

    /// An estimate of the server's clock, in microseconds.
    pub fn now(&self) -> i64 {
        jiff::Timestamp::now().as_microsecond() + self.clock_offset.load(Relaxed)
    }

    /// Drops `connections`, unless they have been replaced already.
    pub fn fail(&self, connections: &Arc<Connections>, error: &CallError) {
        let previous = self.connections.compare_and_swap(connections, None);
        if previous.as_ref().is_some_and(|previous| Arc::ptr_eq(previous, connections)) {
            self.report(error);
        }
    }

    fn report(&self, error: &CallError) {
        if self.status.fail(error) {
            tracing::warn!(server = %self.server, "Redis is unavailable, so on_store_failure applies: {error}");
        }
    }
}

impl Supervisor {
    async fn run(mut self, node: Weak<Node>) {
        let (mut pause, mut probed) = (WATCH_EVERY, Instant::now());
        while let Some(node) = node.upgrade() {
            let rest = match node.connections() {
                None => {
                    if let Err(error) = self.connect(&node).await {
                        node.report(&error);
                    }
                    probed = Instant::now();
                    // This also grows while connections fail soon after they open, which calms a flapping server.
                    pause = LONGEST_PAUSE.min(pause * 2);
                    WATCH_EVERY.max(pause / 2)
                }
                Some(connections) if probed.elapsed() >= PROBE_EVERY => {
                    connections.keep_alive();
                    probed = Instant::now();
                    match self.examine(&node, &connections.first).await {
                        Ok(()) => pause = WATCH_EVERY,
                        Err(error) => node.fail(&connections, &error),
                    }
                    WATCH_EVERY
                }
                Some(_) => WATCH_EVERY,
            };
            drop(node);
            sleep(rest).await;
        }
    }

    async fn connect(&mut self, node: &Node) -> Result<(), CallError> {
        let connection = self.endpoint.connect(&node.server).await?;
        self.examine(node, &connection).await?;
        if node.status.succeed() {
            tracing::info!(server = %node.server, "Redis is up, and limits are shared");
        }
        node.connections.store(Some(Arc::new(Connections::new(connection))));
        Ok(())
    }

    async fn examine(&mut self, node: &Node, connection: &Connection) -> Result<(), CallError> {
        let (first_tag, is_new) = (*node.first_tag.lock(), !node.is_up());
        // Each denied command leaves an entry in Redis's ACL log, so a connection is denied only once.
        let may_ask = is_new || self.eviction != Eviction::Unknown;
        let eviction = may_ask.then(|| Eviction::ask(connection));
        if let Some(time) = self.probe.run(connection, first_tag, is_new).await? {
            node.clock_offset.store(time - jiff::Timestamp::now().as_microsecond(), Relaxed);
        }
        if let Some(eviction) = eviction {
            self.note_eviction(node, eviction.await?);
        }
        Ok(())
    }

    fn note_eviction(&mut self, node: &Node, eviction: Eviction) {
        let server = &node.server;
        match &eviction {
            _ if eviction == self.eviction => return,
            Eviction::Policy(policy) => tracing::warn!(
                %server,
                "when Redis is full it will evict counts and bans: change its maxmemory-policy from {policy} to noeviction"
            ),
            Eviction::Never => tracing::info!(%server, "Redis keeps every count and ban when it is full"),
            Eviction::Unknown => tracing::info!(
                %server,
                "Redis does not tell its maxmemory-policy through INFO; see for yourself that it is noeviction"
            ),
        }
        node.is_evicting.store(matches!(eviction, Eviction::Policy(_)), Relaxed);
        self.eviction = eviction;
    }
}
