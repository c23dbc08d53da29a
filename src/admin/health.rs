//! How a replica is doing right now: its config, its upstreams and whom it refuses.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::notes;
use crate::replica::Replica;
use crate::upstream::Status;

pub const TOPIC: &str = "health";
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// The dashboard drops a replica that has posted no report for this long.
const KEEP: Duration = Duration::from_secs(7);
const MAX_UPSTREAMS: usize = 20;
const MAX_CLIENTS: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub replica: ReplicaHealth,
    most_refused: Vec<RefusedClient>,
}

#[derive(Serialize, Deserialize)]
pub struct ReplicaHealth {
    reload_error: Option<String>,
    /// Those in trouble come first.
    upstreams: Vec<UpstreamHealth>,
    /// Whether Redis will evict keys when it is full. An older replica's report lacks this and the next.
    #[serde(default)]
    redis_evicts: bool,
    /// How many states this replica has found that Redis lost, since the replica started.
    #[serde(default)]
    lost_states: u64,
}

#[derive(Serialize, Deserialize)]
pub struct UpstreamHealth {
    pub name: String,
    servers: usize,
    pub healthy: usize,
    pub breaker_open: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RefusedClient {
    limit: String,
    fingerprint: String,
    /// Only an address, or the key of a limit with `reveal_keys`.
    key: Option<String>,
    plan: Option<String>,
    shadow: bool,
    refusals: u64,
}

pub fn upstreams(replica: &Replica) -> Vec<UpstreamHealth> {
    let snapshot = replica.snapshot();
    let healths = snapshot.upstreams.iter().map(|upstream| {
        let Status { servers, healthy, breaker_open } = upstream.status();
        // A name that does not resolve is one server that is down.
        UpstreamHealth {
            name: upstream.config().name.clone(),
            servers: servers.max(1),
            healthy,
            breaker_open,
        }
    });
    healths.collect()
}

impl Report {
    pub fn own(replica: &Replica) -> Self {
        let mut upstreams = upstreams(replica);
        upstreams.sort_by_key(|one| Reverse((one.breaker_open, one.servers - one.healthy)));
        upstreams.truncate(MAX_UPSTREAMS);
        let refused = replica.most_refused.top(MAX_CLIENTS).into_iter();
        let refused = refused.map(|who| RefusedClient {
            limit: who.limit.to_string(),
            fingerprint: who.client.to_string(),
            key: who.key,
            plan: who.plan,
            shadow: who.shadow,
            refusals: who.refusals,
        });
        Self {
            replica: ReplicaHealth {
                reload_error: replica.metrics.reload_error(),
                upstreams,
                redis_evicts: replica.limiter.store_evicts(),
                lost_states: replica.limiter.lost_states(),
            },
            most_refused: refused.collect(),
        }
    }
}

/// The clients refused most by all replicas together, under one limit or any.
pub fn most_refused(reports: &[Report], limit: Option<&str>) -> Vec<RefusedClient> {
    let mut merged = BTreeMap::<_, RefusedClient>::new();
    let all = reports.iter().flat_map(|report| &report.most_refused);
    for who in all.filter(|who| limit.is_none_or(|limit| limit == who.limit)) {
        merged
            .entry((&who.limit, &who.fingerprint))
            .and_modify(|known| known.refusals = known.refusals.saturating_add(who.refusals))
            .or_insert_with(|| who.clone());
    }
    let mut top: Vec<_> = merged.into_values().collect();
    top.sort_by_key(|who| Reverse(who.refusals));
    top.truncate(MAX_CLIENTS);
    top
}

/// Posts this replica's report again before it expires.
pub async fn report(replica: &Replica) {
    while replica.limiter.store_up().is_some() {
        // The limiter logs a failure, and the next report replaces a lost one.
        let _ = notes::post(&replica.limiter, TOPIC, &Report::own(replica), KEEP).await;
        tokio::time::sleep(REPORT_EVERY).await;
    }
}
