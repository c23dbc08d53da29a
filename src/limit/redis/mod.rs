//! Redis as the fleet's store: one server, Sentinel or Cluster. Only this module sees fred.

mod board;
mod connection;
#[cfg(test)]
mod differential;
mod layout;
mod node;
mod script;
mod store;
mod topology;
mod wire;

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep};

pub use board::ReplicaId;
use connection::{CallError, Endpoint, Value};
use layout::Layout;
use script::Script;
use topology::Topology;

use super::shared::{Failure, by_deadline};
use crate::config;

/// The pause before a redirected call is sent to its new server.
const REDIRECT_PAUSE: Duration = Duration::from_millis(2);

/// A mistake in how Redis is set up, which waiting will not mend. None holds the password.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the Redis URL is not valid: {0}")]
    Url(String),
    #[error("cannot use the Redis ca_file {}: {}", .0.display(), .1)]
    CaFile(PathBuf, String),
    #[error("Redis refused the user name or password in the URL (authentication failed: {0})")]
    Password(String),
    #[error("this Redis is a cluster: write redis-cluster://HOST:PORT in place of redis://HOST:PORT")]
    IsCluster,
    #[error("this Redis is not a cluster: write redis://HOST:PORT in place of redis-cluster://HOST:PORT")]
    IsNotCluster,
    #[error("Sentinel watches no primary named {0:?}: check sentinelServiceName")]
    UnknownService(String),
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("Redis is unavailable")]
pub struct StoreError;

pub struct Redis {
    site: Arc<Site>,
    topology: Arc<Topology>,
    replica: ReplicaId,
    replicas: AtomicU64,
    leaving: AtomicBool,
    durations: Histogram,
}

/// What every connection shares.
struct Site {
    endpoint: Endpoint,
    layout: Layout,
    timeout: Duration,
    /// For each hash tag, the time of the first probe that Redis still remembers.
    first_probes: Mutex<[Option<i64>; layout::TAGS.len()]>,
    data_losses: AtomicU64,
    mistake: Mutex<Option<SetupError>>,
}

impl Redis {
    pub fn start(config: &config::Redis) -> Result<Arc<Self>, SetupError> {
        let site = Arc::new(Site {
            endpoint: Endpoint::new(config)?,
            layout: Layout::new(&config.prefix),
            timeout: config.timeout,
            first_probes: Mutex::default(),
            data_losses: AtomicU64::new(0),
            mistake: Mutex::default(),
        });
        let redis = Arc::new(Self {
            topology: Topology::start(site.clone()),
            site,
            replica: ReplicaId(random()),
            replicas: AtomicU64::new(1),
            leaving: AtomicBool::new(false),
            durations: Histogram::new(exponential_buckets(0.000_125, 2.0, 13)),
        });
        tokio::spawn(board::beat(Arc::downgrade(&redis)));
        Ok(redis)
    }

    pub async fn ready(&self) -> Result<(), SetupError> {
        let patience = Instant::now() + Duration::from_secs(1);
        while !self.topology.has_settled() && Instant::now() < patience {
            sleep(REDIRECT_PAUSE).await;
        }
        self.site.mistake.lock().clone().filter(|_| !self.is_whole()).map_or(Ok(()), Err)
    }

    pub fn is_whole(&self) -> bool {
        self.topology.is_whole()
    }

    pub fn replica_id(&self) -> ReplicaId {
        self.replica
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register(
            "tidegate_store_up",
            "Whether every Redis shard is answering",
            Up(self.topology.clone()),
        );
        registry.register(
            "tidegate_store_duration_seconds",
            "Time for one batch of checks in Redis",
            self.durations.clone(),
        );
    }

    /// Runs a script at most once. Only a call that Redis says it did not run is sent again.
    async fn eval(
        &self,
        lane: usize,
        script: &Script,
        keys: &[Bytes],
        arguments: &[Bytes],
        deadline: Instant,
    ) -> Result<Value, Failure> {
        let mut importer: Option<Arc<node::Node>> = None;
        loop {
            let node = importer.clone().or_else(|| self.topology.node(lane)).ok_or(Failure::NotRun)?;
            if let Some(connection) = node.connection() {
                match within(deadline, connection.eval(script, keys, arguments, importer.is_some())).await {
                    Ok(reply) => return Ok(reply),
                    Err(CallError::TryAgain) => return Err(Failure::KeysApart),
                    Err(CallError::Ask(server)) if importer.is_none() => {
                        importer = Some(self.topology.node_at(server, lane));
                        continue;
                    }
                    Err(CallError::Moved | CallError::Ask(_)) => {
                        importer = None;
                        self.topology.refresh_soon();
                    }
                    // Trouble with a board is no reason to stop sharing limits.
                    Err(_) if std::ptr::eq(script, &*script::BOARD) => return Err(Failure::InDoubt),
                    Err(error) => {
                        node.fail(&self.site, &connection, &error);
                        self.topology.refresh_soon();
                        return Err(if matches!(error, CallError::Broken(_)) {
                            Failure::InDoubt
                        } else {
                            Failure::NotRun
                        });
                    }
                }
            } else if node.is_up() || node.is_down() {
                return Err(Failure::NotRun);
            }
            // A call that starts with little time left would time out and blame a healthy server.
            if Instant::now() + self.site.timeout / 2 >= deadline {
                return Err(Failure::NotRun);
            }
            sleep(REDIRECT_PAUSE).await;
        }
    }
}

async fn within<T>(
    deadline: Instant,
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    let late = || Err(CallError::Broken("no answer within redis.timeout".into()));
    by_deadline(deadline, call).await.unwrap_or_else(late)
}

/// Differs between replicas, even those that start from one image at one moment.
pub(super) fn random() -> u64 {
    RandomState::new().hash_one(())
}

struct Up(Arc<Topology>);

impl EncodeMetric for Up {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        encoder.encode_gauge(&i64::from(self.0.is_whole()))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

impl std::fmt::Debug for Up {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Up")
    }
}
