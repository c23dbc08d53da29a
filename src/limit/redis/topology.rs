//! Which server holds each lane: the one in the URL, Sentinel's primary, or the owner of a slot.
//!
//! It is asked again every second, because a demoted primary can keep its sockets open.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{CallError, Connection, Kind, Server, Value};
use super::layout::{TAGS, slot_of};
use super::node::{Node, Trouble};
use super::{SetupError, Site, within};

const REFRESH_EVERY: Duration = Duration::from_secs(1);
const REFRESH_AT_MOST_EVERY: Duration = Duration::from_millis(10);
/// A server that holds no lane stays connected this long, for keys that are moving to it.
const LINGER: Duration = Duration::from_secs(10);

pub struct Topology {
    site: Arc<Site>,
    lanes: Vec<ArcSwapOption<Node>>,
    /// Each with the time that it was last needed.
    nodes: Mutex<HashMap<Server, (Arc<Node>, Instant)>>,
    stale: Arc<Notify>,
    trouble: Trouble,
}

/// The server that is asked where the data is, and the others that could be.
struct Guides {
    known: Vec<Server>,
    current: Option<Connection>,
}

impl Topology {
    pub fn start(site: Arc<Site>) -> Arc<Self> {
        let lanes = if matches!(site.endpoint.kind, Kind::Cluster) { TAGS.len() } else { 1 };
        let topology = Arc::new(Self {
            lanes: (0..lanes).map(|_| ArcSwapOption::empty()).collect(),
            site,
            nodes: Mutex::default(),
            stale: Arc::default(),
            trouble: Trouble::default(),
        });
        match (&topology.site.endpoint.kind, topology.site.endpoint.seeds.first()) {
            (Kind::Standalone, server) => topology.assign(vec![server.cloned()]),
            _ => drop(tokio::spawn(follow(Arc::downgrade(&topology), topology.stale.clone()))),
        }
        topology
    }

    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    pub fn node(&self, lane: usize) -> Option<Arc<Node>> {
        self.lanes[lane].load_full()
    }

    /// A lane that has just moved to a server counts as up while the first connection opens.
    pub fn is_usable(&self, lane: usize) -> bool {
        self.lanes[lane].load().as_ref().is_some_and(|node| node.is_up() || !node.is_down())
    }

    pub fn is_whole(&self) -> bool {
        self.lanes.iter().all(|lane| lane.load().as_ref().is_some_and(|node| node.is_up()))
    }

    /// Whether the first try at every server has ended, well or badly.
    pub fn has_settled(&self) -> bool {
        let tried = |lane: &ArcSwapOption<Node>| {
            lane.load().as_ref().is_some_and(|node| node.is_up() || node.is_down())
        };
        self.trouble.is_present() || self.lanes.iter().all(tried)
    }

    pub fn refresh_soon(&self) {
        self.stale.notify_one();
    }

    pub fn node_at(&self, server: Server, tag: usize) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        let start = |server: &Server| (Node::start(&self.site, server.clone(), tag), Instant::now());
        let (node, needed) = nodes.entry(server).or_insert_with_key(start);
        *needed = Instant::now();
        node.clone()
    }

    fn assign(&self, owners: Vec<Option<Server>>) {
        for (tag, (lane, owner)) in self.lanes.iter().zip(owners).enumerate() {
            let node = owner.map(|server| self.node_at(server, tag));
            node.iter().for_each(|node| node.tag.store(tag, Relaxed));
            lane.store(node);
        }
        self.nodes.lock().retain(|_, (_, needed)| needed.elapsed() < LINGER);
    }

    /// Tries the guides in turn until one answers.
    async fn refresh(&self, guides: &mut Guides) {
        let mut failure = None;
        for _ in 0..guides.known.len() {
            match self.consult(guides).await {
                Ok(owners) => {
                    self.trouble.end();
                    return self.assign(owners);
                }
                Err(error) => failure = Some(error),
            }
            guides.current = None;
            guides.known.rotate_left(1);
        }
        if let Some(error) = failure.filter(|error| self.trouble.begin(&self.site, error)) {
            tracing::warn!("cannot learn which Redis server holds the limits: {error}");
        }
    }

    async fn consult(&self, guides: &mut Guides) -> Result<Vec<Option<Server>>, CallError> {
        let asked = guides.known[0].clone();
        let guide = match &mut guides.current {
            Some(guide) => guide,
            none => none.insert(self.site.endpoint.connect_to_guide(&asked).await?),
        };
        let deadline = Instant::now() + REFRESH_EVERY.max(self.site.timeout);
        if let Kind::Sentinel { service, .. } = &self.site.endpoint.kind {
            let question = vec!["GET-MASTER-ADDR-BY-NAME".into(), service.as_str().into()];
            let primary = server_in(&within(deadline, guide.command("SENTINEL", question)).await?, &asked);
            let unknown = || CallError::Setup(SetupError::UnknownService(service.clone()));
            return Ok(vec![Some(primary.ok_or_else(unknown)?)]);
        }
        let ranges = within(deadline, guide.command("CLUSTER", vec!["SLOTS".into()])).await?.into_array();
        let owners: Vec<_> = (0..self.lanes()).map(|tag| owner_of(slot_of(tag), &ranges, &asked)).collect();
        if owners.iter().all(Option::is_none) {
            return Err(CallError::Rejected("the cluster has no slots assigned".into()));
        }
        // Every member can guide, so the cluster is still found once the URL's servers are gone.
        let members = ranges
            .iter()
            .flat_map(|range| items(range).iter().skip(2))
            .filter_map(|node| server_in(node, &asked));
        guides.known.truncate(1);
        for server in members.chain(self.site.endpoint.seeds.iter().cloned()) {
            if !guides.known.contains(&server) {
                guides.known.push(server);
            }
        }
        // A guide that is cut off from the rest would never hear of a failover.
        if !self.is_whole() {
            guides.current = None;
            guides.known.rotate_left(1);
        }
        Ok(owners)
    }
}

async fn follow(topology: Weak<Topology>, stale: Arc<Notify>) {
    let Some(seeds) = topology.upgrade().map(|topology| topology.site.endpoint.seeds.clone()) else { return };
    let mut guides = Guides { known: seeds, current: None };
    while let Some(topology) = topology.upgrade() {
        topology.refresh(&mut guides).await;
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
