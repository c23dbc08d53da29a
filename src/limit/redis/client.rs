//! Runs a script on the server that holds a shard, at most once.
//!
//! A shard is a group of keys that one script may use together. A single server is one shard, and on
//! a service that shards behind one address each hash tag is one. On a Cluster it is all the hash tags of one
//! server, since calls for a single tag would seldom carry more than one check.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use fred::types::Value;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::Mutex;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep};

use super::connections::Connections;
use super::endpoint::{Endpoint, Kind};
use super::error::{CallError, SetupError, StoreError};
use super::layout::{Layout, TAGS, tag_of};
use super::node::Node;
use super::notes::{self, HEARTBEAT_TOPIC, NOTES, ReplicaId};
use super::probe::Probe;
use super::script::{LIMIT, Script};
use super::topology::Topology;
use crate::clock::{Clock, Micros, SECOND};
use crate::config;
use crate::fingerprint::Fingerprint;
use crate::limit::fleet::store::{Failure, MAX_THREADS};

/// The most shards that there can be.
pub const SHARDS: usize = TAGS.len();

/// How often a caller that waits for a first connection looks again.
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// Finding a Cluster's servers, connecting to them and probing them takes up to this many.
const START_ROUND_TRIPS: u32 = 20;
const SHORTEST_START_WAIT: Duration = Duration::from_secs(5);
const LONGEST_START_WAIT: Duration = Duration::from_secs(30);
/// After a script was refused the keys of several hash tags, each tag is a shard for this long.
const APART_FOR: Micros = 10 * SECOND;

pub struct Redis {
    /// For the caller to record how long its checks take.
    pub durations: Histogram,
    endpoint: Arc<Endpoint>,
    layout: Arc<Layout>,
    probe: Arc<Probe>,
    topology: Arc<Topology>,
    /// A call holds the turn of its thread and shard until it is sent, so that calls which wait keep their order.
    turns: Box<[[Mutex<()>; SHARDS]]>,
    clock: Clock,
    /// Until when each hash tag is a shard, or 0.
    apart_until: AtomicI64,
}

/// Where a Cluster has told a call to go.
struct Redirect {
    node: Arc<Node>,
    /// The slot is still on its way there.
    asking: bool,
}

impl Redis {
    /// Returns at once, and connects in the background.
    pub fn start(config: &config::Redis) -> Result<Arc<Self>, SetupError> {
        let (endpoint, layout) = (Arc::new(Endpoint::new(config)?), Arc::new(Layout::new(&config.prefix)));
        let probe = Arc::new(Probe::new(layout.clone(), matches!(endpoint.kind, Kind::Cluster)));
        Ok(Arc::new(Self {
            durations: Histogram::new(exponential_buckets(0.000_125, 2.0, 13)),
            topology: Topology::start(endpoint.clone(), probe.clone()),
            endpoint,
            layout,
            probe,
            turns: (0..MAX_THREADS).map(|_| Default::default()).collect(),
            clock: Clock::system(),
            apart_until: AtomicI64::new(0),
        }))
    }

    /// Waits, for a bounded time, until every shard is either up or away.
    pub async fn ready(&self) -> Result<(), SetupError> {
        let wait = (self.timeout() * START_ROUND_TRIPS).clamp(SHORTEST_START_WAIT, LONGEST_START_WAIT);
        let deadline = Instant::now() + wait;
        while self.topology.is_connecting() && Instant::now() < deadline {
            sleep(LOOK_EVERY).await;
        }
        self.topology.mistake().filter(|_| !self.is_whole()).map_or(Ok(()), Err)
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn timeout(&self) -> Duration {
        self.endpoint.timeout()
    }

    /// A shard is known by its lowest hash tag. The answer changes as slots move.
    pub fn shard_of_tag(&self, tag: usize) -> usize {
        let is_apart = || matches!(self.apart_until.load(Relaxed), until @ 1.. if self.clock.now() < until);
        match self.endpoint.kind {
            Kind::Cluster if !is_apart() => self.topology.first_tag_beside(tag),
            _ if self.probe.is_sharded() => tag,
            _ => 0,
        }
    }

    /// The hash tag of the keys that a script may declare beside this client's. On one server that is any.
    pub(super) fn tag_to_declare(&self, client: Fingerprint) -> usize {
        if self.probe.is_sharded() { tag_of(client) } else { 0 }
    }

    /// Whether a script that has the keys of several hash tags must hide them from the server.
    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.endpoint.kind, Kind::Cluster)
    }

    /// For when a slot is moving, or the server keeps each script to one slot.
    pub(super) fn keep_tags_apart(&self) {
        self.apart_until.store(self.clock.now() + APART_FOR, Relaxed);
    }

    /// A shard counts as up while its first connection opens.
    pub fn is_up(&self, shard: usize) -> bool {
        !self.topology.is_away(shard)
    }

    /// Whether every shard has a connection.
    pub fn is_whole(&self) -> bool {
        self.topology.is_whole()
    }

    /// Whether a server will drop keys when its memory is full.
    pub fn is_evicting(&self) -> bool {
        self.topology.is_evicting()
    }

    /// How many times the probe has found that a server lost its data.
    pub fn data_losses(&self) -> u64 {
        self.probe.data_losses()
    }

    /// An estimate of the shard's clock, in microseconds.
    pub fn now(&self, shard: usize) -> i64 {
        self.topology.node(shard).map_or_else(|| jiff::Timestamp::now().as_microsecond(), |node| node.now())
    }

    /// The time on the first shard's clock, or on this machine's if there is no Redis.
    pub fn date(redis: Option<&Self>) -> i64 {
        redis.map_or_else(|| jiff::Timestamp::now().as_microsecond(), |redis| redis.now(0))
    }

    /// Each server that holds a shard, once. `None` if a shard has none.
    pub(super) fn servers(&self) -> Option<Vec<Arc<Node>>> {
        let mut servers = Vec::new();
        for tag in 0..SHARDS {
            let node = self.topology.node(self.shard_of_tag(tag))?;
            if !servers.iter().any(|known| Arc::ptr_eq(known, &node)) {
                servers.push(node);
            }
        }
        Some(servers)
    }

    pub fn replica_id(&self) -> ReplicaId {
        self.probe.heartbeat.replica
    }

    /// How many replicas were seen lately, this one included.
    pub fn replicas(&self) -> u64 {
        self.probe.heartbeat.replicas()
    }

    /// Runs a script at most once: it is sent again only if Redis says that it did not run.
    ///
    /// Calls on a shard run in the order in which they are first polled, though one that a Cluster
    /// redirects can be overtaken. Dropping the future does not take back a call that was sent.
    pub(super) async fn eval(
        &self,
        shard: usize,
        script: &Script,
        keys: &[Bytes],
        arguments: &[Bytes],
    ) -> Result<Value, Failure> {
        self.eval_on(0, shard, script, keys, arguments).await
    }

    /// The same on the connection of the `thread` that calls this.
    pub(super) async fn eval_on(
        &self,
        thread: usize,
        shard: usize,
        script: &Script,
        keys: &[Bytes],
        arguments: &[Bytes],
    ) -> Result<Value, Failure> {
        let (deadline, mut redirect) = (Instant::now() + self.timeout(), None::<Redirect>);
        loop {
            // tokio could otherwise make this call yield before it has taken its place in the line.
            let turn = unconstrained(self.turns[thread][shard].lock()).await;
            let (node, connections) = self.connections(shard, redirect.as_ref(), deadline).await?;
            let connection = connections.of(thread, &self.endpoint, &node.server);
            let reply =
                connection.eval(script, keys, arguments, redirect.as_ref().is_some_and(|to| to.asking));
            drop(turn);
            let (server, asking) = match reply.await {
                Ok(reply) => return Ok(reply),
                Err(CallError::Moved(server)) => (server, false),
                Err(CallError::Ask(server)) => (server, true),
                Err(CallError::TryAgain | CallError::CrossSlot) => return Err(Failure::KeysApart),
                // Trouble with any other script is no reason to stop sharing limits.
                Err(CallError::Rejected(_) | CallError::Setup(_)) if script.sha != LIMIT.sha => {
                    return Err(Failure::NotReady);
                }
                Err(error) => return Err(self.fail(shard, &node, &connections, &error)),
            };
            if !self.is_cluster() {
                return Err(self.fail(shard, &node, &connections, &SetupError::IsCluster.into()));
            }
            if !asking {
                self.topology.refresh_soon();
            }
            // Two servers can briefly each point to the other.
            if redirect.is_some() {
                sleep(LOOK_EVERY).await;
            }
            if Instant::now() >= deadline {
                return Err(Failure::NotReady);
            }
            redirect = Some(Redirect { node: self.topology.node_at(server, None), asking });
        }
    }

    /// Waits only for a server's first connection, and only until `deadline`.
    async fn connections(
        &self,
        shard: usize,
        redirect: Option<&Redirect>,
        deadline: Instant,
    ) -> Result<(Arc<Node>, Arc<Connections>), Failure> {
        loop {
            let node = redirect.map(|to| to.node.clone()).or_else(|| self.topology.node(shard));
            if let Some(node) = &node
                && let Some(connections) = node.connections()
            {
                return Ok((node.clone(), connections));
            }
            if !self.is_up(shard) || node.is_some_and(|node| node.is_away()) || Instant::now() >= deadline {
                return Err(self.not_run(shard));
            }
            sleep(LOOK_EVERY).await;
        }
    }

    fn fail(&self, shard: usize, node: &Node, connections: &Arc<Connections>, error: &CallError) -> Failure {
        node.fail(connections, error);
        self.topology.refresh_soon();
        if matches!(error, CallError::Broken(_)) { Failure::InDoubt } else { self.not_run(shard) }
    }

    fn not_run(&self, shard: usize) -> Failure {
        if self.is_up(shard) { Failure::NotReady } else { Failure::Away }
    }

    /// Replaces this replica's note under `topic`. A `keep` of zero removes it.
    pub async fn post(&self, topic: &str, note: Vec<u8>, keep: Duration) -> Result<(), StoreError> {
        self.on_topic(topic, &notes::encode(self.replica_id(), note, keep)).await.map(drop)
    }

    pub async fn read(&self, topic: &str) -> Result<Vec<(ReplicaId, Vec<u8>)>, StoreError> {
        self.on_topic(topic, &[]).await.map(notes::decode)
    }

    /// Tells the other replicas not to count this one any more.
    pub async fn leave(&self) {
        self.probe.heartbeat.stop();
        let _ = self.post(HEARTBEAT_TOPIC, Vec::new(), Duration::ZERO).await;
    }

    async fn on_topic(&self, topic: &str, arguments: &[Bytes]) -> Result<Value, StoreError> {
        let keys = self.layout.board_keys(topic).map(Bytes::from);
        self.eval(0, &NOTES, &keys, arguments).await.map_err(|_| StoreError)
    }
}
