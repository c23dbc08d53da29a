//! How a replica is doing right now: its config, its upstreams and whom it refuses.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::notes;
use super::overload::Overload;
use super::refused::{self, Refusals};
use crate::replica::Replica;
use crate::upstream::Status;

pub const TOPIC: &str = "health";
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// The dashboard drops a replica that has posted no report for this long.
const KEEP: Duration = Duration::from_secs(7);
const MAX_UPSTREAMS: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub replica: ReplicaHealth,
    pub most_refused: Vec<Refusals>,
}

#[derive(Serialize, Deserialize)]
pub struct ReplicaHealth {
    reload_error: Option<String>,
    /// Those in trouble come first, and then those that are not checked.
    upstreams: Vec<UpstreamHealth>,
    /// The keys of the file whose change is not in force. An older replica's report lacks this and the rest.
    #[serde(default)]
    needs_restart: Vec<String>,
    /// Whether Redis will evict keys when it is full.
    #[serde(default)]
    redis_evicts: bool,
    /// How many states this replica has found that Redis lost, since the replica started.
    #[serde(default)]
    lost_states: u64,
    #[serde(default)]
    overload: Overload,
}

#[derive(Serialize, Deserialize)]
pub struct UpstreamHealth {
    pub name: String,
    servers: usize,
    pub healthy: usize,
    pub breaker_open: bool,
    /// Whether it has a health check. An older replica's report lacks this and the rest.
    #[serde(default)]
    checked: bool,
    /// `healthy` and `breaker_open` change only when a request comes. These two also clear with time.
    #[serde(default)]
    failing: usize,
    #[serde(default)]
    breaker_refuses: bool,
}

pub fn upstreams(replica: &Replica) -> Vec<UpstreamHealth> {
    let snapshot = replica.snapshot();
    let healths = snapshot.upstreams.iter().map(|upstream| {
        let Status { servers, healthy, breaker_open, failing, breaker_refuses } = upstream.status();
        // A name that does not resolve is one server that is down.
        UpstreamHealth {
            name: upstream.config().name.clone(),
            servers: servers.max(1),
            healthy,
            breaker_open,
            checked: upstream.config().health_check.is_some(),
            failing: if servers == 0 { 1 } else { failing },
            breaker_refuses,
        }
    });
    healths.collect()
}

impl Report {
    pub fn own(replica: &Replica) -> Self {
        let mut upstreams = upstreams(replica);
        upstreams.sort_by_key(|one| Reverse((one.breaker_refuses, one.failing, !one.checked)));
        upstreams.truncate(MAX_UPSTREAMS);
        Self {
            replica: ReplicaHealth {
                reload_error: replica.metrics.reload_error(),
                upstreams,
                needs_restart: replica.metrics.needs_restart().into_iter().map(String::from).collect(),
                redis_evicts: replica.limiter.store_evicts(),
                lost_states: replica.limiter.lost_states(),
                overload: Overload::of(replica),
            },
            most_refused: refused::own(replica),
        }
    }
}

/// Posts this replica's report again before it expires.
pub async fn report(replica: &Replica) {
    while replica.limiter.has_redis() {
        // The limiter logs a failure, and the next report replaces a lost one.
        let _ = notes::post(&replica.limiter, TOPIC, &Report::own(replica), KEEP).await;
        tokio::time::sleep(REPORT_EVERY).await;
    }
}
