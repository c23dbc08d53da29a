//! Which server holds each shard: the one in the URL, Sentinel's primary, or the owner of a slot.
//!
//! Sentinel or the Cluster is asked again every second, because a demoted primary can keep its sockets open.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use fred::types::Value;
use fred::types::config::Server;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::connection::Connection;
use super::endpoint::{Endpoint, Kind};
use super::error::{CallError, SetupError};
use super::layout::{TAGS, slot_of};
use super::node::Node;
use super::probe::Probe;
use super::status::Status;

const REFRESH_EVERY: Duration = Duration::from_secs(1);
const REFRESH_AT_MOST_EVERY: Duration = Duration::from_millis(10);
/// A server that holds no shard stays connected this long, for keys that are moving to it.
const LINGER: Duration = Duration::from_secs(10);

pub struct Topology {
    endpoint: Arc<Endpoint>,
    probe: Arc<Probe>,
    /// One for each shard of a Cluster, and otherwise one for them all.
    owners: Vec<ArcSwapOption<Node>>,
    /// For each hash tag, the lowest that is on the same server.
    first_tags: [AtomicUsize; TAGS.len()],
    /// Each with the time that it was last needed.
    nodes: Mutex<HashMap<Server, (Arc<Node>, Instant)>>,
    stale: Arc<Notify>,
    /// Whether the latest discovery found an owner for every shard.
    status: Status,
}

/// The servers that can say where the data is. The first is the one that is asked.
struct Discovery {
    servers: Vec<Server>,
    connection: Option<Connection>,
}

impl Topology {
    pub fn start(endpoint: Arc<Endpoint>, probe: Arc<Probe>) -> Arc<Self> {
        let owners = if matches!(endpoint.kind, Kind::Cluster) { TAGS.len() } else { 1 };
        let topology = Arc::new(Self {
            owners: (0..owners).map(|_| ArcSwapOption::empty()).collect(),
            first_tags: std::array::from_fn(AtomicUsize::new),
            endpoint: endpoint.clone(),
            probe,
            nodes: Mutex::default(),
            stale: Arc::default(),
            status: Status::default(),
        });
        if matches!(endpoint.kind, Kind::Standalone) {
            topology.assign(&[endpoint.seeds.first().cloned()]);
        } else {
            let discovery = Discovery { servers: endpoint.seeds.clone(), connection: None };
            tokio::spawn(follow(Arc::downgrade(&topology), discovery, topology.stale.clone()));
        }
        topology
    }

    pub fn node(&self, shard: usize) -> Option<Arc<Node>> {
        self.owner(shard).load_full()
    }

    pub fn first_tag_beside(&self, tag: usize) -> usize {
        self.first_tags[tag].load(Relaxed)
    }

    fn owner(&self, shard: usize) -> &ArcSwapOption<Node> {
        self.owners.get(shard).unwrap_or(&self.owners[0])
    }

    fn each_owner(&self) -> impl Iterator<Item = Option<Arc<Node>>> {
        self.owners.iter().map(ArcSwapOption::load_full)
    }

    pub fn is_away(&self, shard: usize) -> bool {
        self.owner(shard).load().as_ref().map_or_else(|| self.status.is_failing(), |node| node.is_away())
    }

    pub fn is_whole(&self) -> bool {
        self.each_owner().all(|node| node.is_some_and(|node| node.is_up()))
    }

    /// Whether a shard is neither up nor away, because the first try has not ended.
    pub fn is_connecting(&self) -> bool {
        let mut owners = self.each_owner().enumerate();
        owners.any(|(shard, node)| !node.is_some_and(|node| node.is_up()) && !self.is_away(shard))
    }

    pub fn is_evicting(&self) -> bool {
        self.each_owner().flatten().any(|node| node.is_evicting())
    }

    pub fn mistake(&self) -> Option<SetupError> {
        self.status.mistake().or_else(|| self.each_owner().find_map(|node| node?.status.mistake()))
    }

    pub fn refresh_soon(&self) {
        self.stale.notify_one();
    }

    /// The node for `server`, which is started with `first_tag` if there is none.
    pub fn node_at(&self, server: Server, first_tag: Option<usize>) -> Arc<Node> {
        let start = |server: &Server| {
            (
                Node::start(server.clone(), first_tag, self.endpoint.clone(), self.probe.clone()),
                Instant::now(),
            )
        };
        let mut nodes = self.nodes.lock();
        let (node, needed) = nodes.entry(server).or_insert_with_key(start);
        *needed = Instant::now();
        node.clone()
    }

    fn assign(&self, servers: &[Option<Server>]) {
        for (tag, (owner, server)) in self.owners.iter().zip(servers).enumerate() {
            owner.store(server.clone().map(|server| self.node_at(server, Some(tag))));
            self.first_tags[tag].store(servers.iter().position(|it| it == server).unwrap_or(tag), Relaxed);
        }
        self.nodes.lock().retain(|server, (node, needed)| {
            *node.first_tag.lock() = servers.iter().position(|owner| owner.as_ref() == Some(server));
            needed.elapsed() < LINGER
        });
    }

    async fn refresh(&self, discovery: &mut Discovery) {
        let found = self.discover(discovery).await.and_then(|servers| {
            self.assign(&servers);
            match servers.contains(&None) {
                true => Err(CallError::Rejected("some of the cluster's slots are not assigned".into())),
                false => Ok(()),
            }
        });
        match found {
            Ok(()) => drop(self.status.succeed()),
            Err(error) if self.status.fail(&error) => {
                tracing::warn!("cannot learn which Redis server holds the limits: {error}");
            }
            Err(_) => {}
        }
    }

    /// Asks the servers in turn until one answers.
    async fn discover(&self, discovery: &mut Discovery) -> Result<Vec<Option<Server>>, CallError> {
        let mut failure = CallError::closed();
        for _ in 0..discovery.servers.len() {
            match self.ask(discovery).await {
                Ok(owners) => return Ok(owners),
                Err(error) => failure = error,
            }
            discovery.move_on();
        }
        Err(failure)
    }

    async fn ask(&self, discovery: &mut Discovery) -> Result<Vec<Option<Server>>, CallError> {
        let asked = discovery.servers[0].clone();
        let connection = match &mut discovery.connection {
            Some(connection) => connection,
            none => none.insert(self.endpoint.connect_for_discovery(&asked).await?),
        };
        if let Kind::Sentinel { service, .. } = &self.endpoint.kind {
            let reply = connection
                .command("SENTINEL", vec!["GET-MASTER-ADDR-BY-NAME".into(), service.into()])
                .await?;
            let primary =
                server_in(&reply, &asked).ok_or_else(|| SetupError::UnknownService(service.clone()))?;
            return Ok(vec![Some(primary)]);
        }
        let ranges = connection.command("CLUSTER", vec!["SLOTS".into()]).await?.into_array();
        let owners: Vec<_> = (0..TAGS.len()).map(|tag| owner_of(slot_of(tag), &ranges, &asked)).collect();
        if owners.iter().all(Option::is_none) {
            return Err(CallError::Rejected("the cluster has no slots assigned".into()));
        }
        // Every member can be asked, so the cluster is still found once the URL's servers are gone.
        let members = ranges
            .iter()
            .flat_map(|range| items(range).iter().skip(2))
            .filter_map(|node| server_in(node, &asked));
        discovery.servers.truncate(1);
        for server in members.chain(self.endpoint.seeds.iter().cloned()) {
            if !discovery.servers.contains(&server) {
                discovery.servers.push(server);
            }
        }
        // A member that is cut off from the rest would never hear of a failover.
        if (0..TAGS.len()).any(|shard| self.is_away(shard)) {
            discovery.move_on();
        }
        Ok(owners)
    }
}

impl Discovery {
    fn move_on(&mut self) {
        self.connection = None;
        self.servers.rotate_left(1);
    }
}

async fn follow(topology: Weak<Topology>, mut discovery: Discovery, stale: Arc<Notify>) {
    while let Some(topology) = topology.upgrade() {
        topology.refresh(&mut discovery).await;
        let rest = if topology.is_whole() { REFRESH_EVERY } else { REFRESH_EVERY / 4 };
        drop(topology);
        sleep(REFRESH_AT_MOST_EVERY).await;
        let _ = timeout(rest, stale.notified()).await;
    }
}

/// Each range is its first slot, its last, its primary, then its replicas.
fn owner_of(slot: u16, ranges: &[Value], asked: &Server) -> Option<Server> {
    ranges.iter().find_map(|range| match items(range) {
        [first, last, primary, ..] if (first.as_i64()?..=last.as_i64()?).contains(&slot.into()) => {
            server_in(primary, asked)
        }
        _ => None,
    })
}

/// Reads `[host, port, ..]`. No host means that of the server that was asked.
fn server_in(value: &Value, asked: &Server) -> Option<Server> {
    let [host, port, ..] = items(value) else { return None };
    let host = host.as_string().filter(|host| !host.is_empty()).unwrap_or_else(|| asked.host.to_string());
    Some(Server::new(host, port.as_u64()?.try_into().ok()?))
}

fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ => &[],
    }
}
