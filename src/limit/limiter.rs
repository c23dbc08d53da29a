//! The limiter's public face.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::time::Instant;

use super::algorithm::Purpose;
use super::attempt::Attempt;
use super::memory::Item;
use super::redis::Redis;
use super::shared::{Fleet, Recall, Shared, Store};
use super::table::Table;
use super::{Claim, Decision, Reading, ReplicaId, Rule, SetupError, StoreError, queue};
use crate::clock::{Clock, Micros};
use crate::config::{self, MAX_LIMITS_PER_ROUTE, MAX_SPAN};
use crate::fingerprint::Fingerprint;

/// Decides on requests, in memory or with a fleet through Redis. Clones share everything.
#[derive(Clone)]
pub struct Limiter {
    core: Arc<Core>,
    redis: Option<Arc<Redis>>,
}

pub(super) struct Core {
    pub clock: Clock,
    pub table: Table,
    pub queue: queue::Queue,
    pub shared: Option<Shared>,
}

/// Who sent a request, and when. Queues are shared out by address.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub address: Option<std::net::IpAddr>,
    pub arrived: Instant,
}

/// What an operator can do to one client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Adjustment {
    Look,
    /// Forgets what was used, and any ban.
    Reset,
    Ban(Duration),
    Unban,
}

impl Core {
    pub fn fleet(self: &Arc<Self>) -> Option<Fleet<'_>> {
        self.shared.as_ref().map(|shared| Fleet { core: self, shared })
    }
}

impl Limiter {
    pub fn in_memory(max_keys: usize, clock: Clock) -> Self {
        Self::on(None, max_keys, clock)
    }

    /// Returns at once and connects in the background, on the current tokio runtime.
    pub fn with_redis(config: &config::Redis, max_keys: usize, clock: Clock) -> Result<Self, SetupError> {
        let redis = Redis::start(config)?;
        Ok(Self { redis: Some(redis.clone()), ..Self::on(Some(redis), max_keys, clock) })
    }

    pub(super) fn on(store: Option<Arc<dyn Store>>, max_keys: usize, clock: Clock) -> Self {
        let table = Table::new(max_keys);
        let core =
            Arc::new(Core { clock, table, queue: queue::Queue::default(), shared: store.map(Shared::new) });
        if let Some(fleet) = core.fleet() {
            fleet.spawn_tasks();
        }
        Self { core, redis: None }
    }

    /// Waits for the first connection to succeed or fail. It fails only for a mistake that waiting
    /// cannot mend, such as a wrong password, and even then the limiter keeps trying.
    pub async fn ready(&self) -> Result<(), SetupError> {
        match &self.redis {
            Some(redis) => redis.ready().await,
            None => Ok(()),
        }
    }

    /// Charges every claim or none, and waits out any queue.
    ///
    /// # Panics
    /// With more than [`MAX_LIMITS_PER_ROUTE`] claims.
    pub async fn acquire(&self, claims: &[Claim<'_>]) -> Decision {
        self.acquire_for(claims, Caller { address: None, arrived: Instant::now() }).await
    }

    /// The same, for a request whose sender is known.
    pub async fn acquire_for(&self, claims: &[Claim<'_>], caller: Caller) -> Decision {
        let now = caller.arrived;
        assert!(claims.len() <= MAX_LIMITS_PER_ROUTE, "too many claims for one request");
        // The slow paths are boxed, so that every request does not carry their state.
        match claims {
            [claim] if claim.rule.is_final_at_once() => {
                match self.decide_alone(*claim, self.core.clock.at(now)) {
                    Ok(reading) => Decision::of_one(reading),
                    Err(lane) => Box::pin(Attempt::ask_alone(&self.core, claims, lane)).await,
                }
            }
            _ if claims.iter().any(|claim| claim.rule.max_wait > 0) => {
                Box::pin(queue::acquire(&self.core, claims)).await
            }
            _ => Box::pin(async { Attempt::new(&self.core, claims, true).run().await.finish() }).await,
        }
    }

    /// The commonest request has one claim and nothing to give back, so it needs no [`Attempt`]
    /// unless the store must be asked. Then this returns the lane.
    #[inline]
    fn decide_alone(&self, claim: Claim<'_>, now: Micros) -> Result<Reading, usize> {
        let Some(fleet) = self.core.fleet().filter(|_| claim.rule.is_shared()) else {
            let mut items = [Item::new(claim)];
            self.core.table.take(&mut items, Purpose::Spend, now, true);
            return Ok(items[0].reading);
        };
        match fleet.recall(claim, now, true, false) {
            Recall::Leased(reading, _) | Recall::Refused(reading) => Ok(reading),
            Recall::HadRoom(_) | Recall::Unknown => Err(fleet.lane_of(claim.client)),
        }
    }

    /// Like [`acquire`](Self::acquire), but counts on this replica alone and never waits: a
    /// request that would be held for its turn is admitted as delayed.
    pub fn decide_in_memory(&self, claims: &[Claim<'_>]) -> Decision {
        assert!(claims.len() <= MAX_LIMITS_PER_ROUTE, "too many claims for one request");
        let mut attempt = Attempt::new(&self.core, claims, true);
        attempt.decide_in_memory();
        attempt.finish()
    }

    /// Looks at or changes one client, and returns what a request of cost 1 would then read.
    /// A change to a shared rule reaches every replica within a second.
    pub async fn adjust(
        &self,
        rule: &Arc<Rule>,
        client: Fingerprint,
        adjustment: Adjustment,
    ) -> Result<Reading, StoreError> {
        let claim = Claim { rule, client, cost: 1 };
        let adjustment = match adjustment {
            Adjustment::Ban(span) => Adjustment::Ban(span.min(MAX_SPAN)),
            other => other,
        };
        match self.core.fleet().filter(|_| rule.is_shared()) {
            Some(fleet) => fleet.adjust(claim, adjustment).await.map_err(|_| StoreError),
            None => Ok(self.core.table.adjust(claim, adjustment, self.core.clock.now())),
        }
    }

    /// Replaces this replica's note on a board that the whole fleet can read, for `keep`.
    pub async fn post(&self, board: &str, note: Vec<u8>, keep: Duration) -> Result<(), StoreError> {
        self.redis.as_ref().ok_or(StoreError)?.post(board, note, keep).await
    }

    /// Every replica's current note on a board.
    pub async fn read(&self, board: &str) -> Result<Vec<(ReplicaId, Vec<u8>)>, StoreError> {
        self.redis.as_ref().ok_or(StoreError)?.read(board).await
    }

    pub fn replica_id(&self) -> ReplicaId {
        self.redis.as_ref().map_or(ReplicaId::default(), |redis| redis.replica_id())
    }

    /// How many replicas were last seen, this one included.
    pub fn replicas(&self) -> u64 {
        self.redis.as_ref().map_or(1, |redis| redis.replicas())
    }

    /// Whether every shard answers, or `None` without Redis.
    pub fn store_up(&self) -> Option<bool> {
        self.redis.as_ref().map(|redis| redis.is_whole())
    }

    /// Whether Redis will evict states when its memory is full.
    pub fn store_evicts(&self) -> bool {
        self.redis.as_ref().is_some_and(|redis| redis.is_evicting())
    }

    /// How often this replica has found that Redis lost state.
    pub fn lost_states(&self) -> u64 {
        self.redis.as_ref().map_or(0, |redis| redis.data_losses())
    }

    /// How many clients' states this replica holds.
    pub fn local_keys(&self) -> usize {
        self.core.table.len()
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        if let Some(redis) = &self.redis {
            redis.register_metrics(registry);
        }
    }

    /// Returns leases and slots to Redis, and leaves the fleet.
    pub async fn shutdown(&self) {
        if let Some(fleet) = self.core.fleet() {
            fleet.give_everything_back().await;
        }
        if let Some(redis) = &self.redis {
            redis.leave().await;
        }
    }
}
