//! The limiter's public face.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::adaptive::Stopwatch;
use super::adjustment::Adjustment;
use super::algorithm::Purpose;
use super::assignments::Assignments;
use super::attempt::{Attempt, Places};
use super::caller::Caller;
use super::charge::{Charge, Charges};
use super::decision::Decision;
use super::fair::Precedence;
use super::fleet::store::Store;
use super::fleet::{Check, Fleet, Recall};
use super::flow::Flow;
use super::labels::Labels;
use super::lines::Lines;
use super::memory::Memory;
use super::queue::{Queue, Waiter};
use super::reading::Reading;
use super::redis::{Redis, ReplicaId, SetupError, StoreError};
use super::rule::{Claim, Rule};
use crate::boxed::boxed;
use crate::clock::{Clock, Micros};
use crate::config::{self, MAX_SPAN, OnStoreFailure};
use crate::fingerprint::Fingerprint;

/// Decides on requests, in memory or with a fleet through Redis. Clones share everything.
#[derive(Clone)]
pub struct Limiter {
    pub assignments: Arc<Assignments>,
    pub labels: Arc<Labels>,
    pub(super) places: Arc<Places>,
    queue: Arc<Queue>,
    paced_streams: Arc<Lines>,
    pub(super) redis: Option<Arc<Redis>>,
}

impl Limiter {
    pub fn in_memory(max_keys: usize, clock: Clock) -> Self {
        Self::on(None, max_keys, clock)
    }

    /// Returns at once and connects in the background, on the current tokio runtime.
    pub fn with_redis(config: &config::Redis, max_keys: usize, clock: Clock) -> Result<Self, SetupError> {
        let redis = Redis::start(config)?;
        Ok(Self {
            assignments: Arc::new(Assignments::new(Some(redis.clone()))),
            labels: Arc::new(Labels::in_redis(redis.clone())),
            redis: Some(redis.clone()),
            ..Self::on(Some(redis), max_keys, clock)
        })
    }

    pub(super) fn on(store: Option<Arc<dyn Store>>, max_keys: usize, clock: Clock) -> Self {
        let memory = Arc::new(Memory::new(max_keys, clock.clone()));
        let fleet = store.map(|store| Fleet::start(store, max_keys, clock.clone()));
        Self {
            assignments: Arc::new(Assignments::new(None)),
            labels: Arc::new(Labels::in_memory(max_keys, clock.clone())),
            places: Arc::new(Places { clock, memory, fleet }),
            queue: Arc::default(),
            paced_streams: Arc::default(),
            redis: None,
        }
    }

    /// Lets checks gather into a batch for as long as `activity` keeps growing, up to a millisecond. It
    /// counts other work of the thread that calls it, which more checks tend to follow.
    pub fn gather_during(&self, activity: fn() -> u64) {
        self.places.fleet.iter().for_each(|fleet| fleet.gather_during(activity));
    }

    /// Lets the current thread, which has a runtime of its own, talk to Redis for itself. It has to call
    /// [`remove_thread`](Self::remove_thread) before it ends.
    pub fn add_thread(&self) {
        self.places.fleet.iter().for_each(Fleet::add_thread);
    }

    /// Lets the current thread's calls to Redis end. From now on the limiter's first thread makes them all.
    pub async fn remove_thread(&self) {
        if let Some(fleet) = &self.places.fleet {
            fleet.remove_thread().await;
        }
    }

    /// Waits for the first connection to succeed or fail. It fails only for a mistake that waiting
    /// cannot mend, such as a wrong password, and even then the limiter keeps trying.
    pub async fn ready(&self) -> Result<(), SetupError> {
        if let Some(redis) = &self.redis {
            redis.ready().await?;
            self.assignments.refresh().await;
        }
        Ok(())
    }

    /// Charges every claim or none, and waits out any queue.
    ///
    /// # Cancel safety
    /// Dropping the future gives back what it has taken. The exception is a request that is waiting for
    /// its turn: other rules have counted it, and its turn goes back only if nobody has queued behind it.
    ///
    /// # Panics
    /// With more than [`config::MAX_LIMITS_PER_ROUTE`] claims.
    pub async fn acquire(&self, claims: &[Claim<'_>]) -> Decision {
        self.acquire_for(claims, Caller { address: None, arrived: Instant::now() }).await
    }

    /// The same, for a request whose sender is known.
    pub async fn acquire_for(&self, claims: &[Claim<'_>], caller: Caller) -> Decision {
        // The commonest request has one claim and nothing to settle, and seldom needs an attempt. The
        // other paths are boxed, so that it does not carry their state.
        let &[claim] = claims else { return boxed(|| self.queue_for(claims, &[], caller, false)).await };
        if !claim.rule.is_final_at_once() {
            return boxed(|| self.queue_for(claims, &[], caller, false)).await;
        }
        let now = self.places.clock.at(caller.arrived);
        let Some(fleet) = self.places.fleet_for(claim.rule) else {
            return Decision::of_one(self.places.memory.spend(claim, now));
        };
        if let Recall::Leased(reading, _) | Recall::Refused(reading) = fleet.recall(claim, now, true, true) {
            return Decision::of_one(reading);
        }
        let check = Check::lone(Purpose::Spend, caller.source());
        match fleet.ask(fleet.shard_of(claim.client), [claim].into_iter(), check).await {
            Ok(mut taken) => {
                let (reading, charge) = &mut taken[0];
                charge.iter_mut().for_each(Charge::keep);
                Decision::of_one(*reading)
            }
            Err(why) => Attempt::new(&self.places, claims, caller.source()).unanswered(fleet, why),
        }
    }

    /// The same, for a request that waits for slots by the precedence of each claim.
    ///
    /// Set `only_reserves` if something else may yet refuse it. Its charges then go back when they are
    /// dropped, unless they have been [kept](super::Charges::keep).
    pub async fn queue_for(
        &self,
        claims: &[Claim<'_>],
        precedences: &[Option<Precedence>],
        caller: Caller,
        only_reserves: bool,
    ) -> Decision {
        let new_attempt =
            || Attempt::new(&self.places, claims, caller.source()).only_reserving(only_reserves);
        if claims.iter().all(|claim| claim.rule.max_wait == 0) {
            return new_attempt().run().await.finish();
        }
        let (source, redis) = (caller.source(), self.redis.as_ref());
        Box::pin(self.queue.acquire(Waiter { claims, precedences, source, redis, new_attempt })).await
    }

    /// How many requests are in this replica's queues.
    pub fn waiting(&self) -> u64 {
        self.queue.waiting()
    }

    /// The number of slots that an adaptive rule has on this replica now.
    pub fn adaptive_concurrency(&self, rule: &Rule) -> Option<u64> {
        rule.is_adaptive().then(|| self.places.memory.controllers.limit(rule))
    }

    /// Starts to time a request on `route`, for the adaptive rules whose slots it holds.
    pub fn time(&self, charges: &Charges, route: &str) -> Vec<Stopwatch> {
        let (memory, adaptive) =
            (&self.places.memory, charges.claims().filter(|claim| claim.rule.is_adaptive()));
        adaptive.filter_map(|claim| memory.controllers.start(claim.rule, route, memory.used(claim))).collect()
    }

    /// Like [`acquire`](Self::acquire), but counts on this replica alone and never waits: a
    /// request that would be held for its turn is admitted as delayed.
    pub fn decide_in_memory(&self, claims: &[Claim<'_>]) -> Decision {
        let mut attempt = Attempt::new(&self.places, claims, None);
        attempt.decide_in_memory();
        attempt.finish()
    }

    /// For a caller that cannot wait for Redis: applies `on_store_failure` although Redis may be up. It
    /// counts on from what this replica last heard, and Redis is told afterwards.
    pub fn decide_as_in_outage(&self, claims: &[Claim<'_>]) -> Decision {
        let mut attempt = Attempt::new(&self.places, claims, None).without_waiting();
        attempt.decide_as_in_outage();
        attempt.finish()
    }

    /// The same, charging nothing and starting no ban.
    pub fn look_as_in_outage(&self, claims: &[Claim<'_>]) -> Decision {
        let mut attempt = Attempt::new(&self.places, claims, None).only_looking();
        attempt.decide_as_in_outage();
        attempt.finish()
    }

    /// What a request would read, for a client that asks about itself. It charges nothing and starts no ban.
    /// `None` if Redis had no time for it, or is away and `on_store_failure` counts nothing.
    pub async fn look(&self, claim: Claim<'_>, caller: Caller) -> Option<Reading> {
        let claims = [claim];
        let attempt = Attempt::new(&self.places, &claims, caller.source()).only_looking();
        let reading = *attempt.run().await.finish().readings.first()?;
        let counts_in_outage =
            matches!(claim.rule.policy().on_store_failure, OnStoreFailure::Local | OnStoreFailure::Share);
        (!reading.is_unknown && (counts_in_outage || !reading.fell_back)).then_some(reading)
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
        match self.places.fleet_for(rule) {
            Some(fleet) => fleet.adjust(claim, adjustment).await.ok_or(StoreError),
            None => Ok(self.places.memory.adjust(claim, adjustment)),
        }
    }

    /// For charging what a request that was admitted on `claim` goes on to use.
    pub fn flow(&self, claim: Claim<'_>) -> Flow {
        Flow::new(self.places.clone(), self.paced_streams.clone(), claim)
    }

    /// Replaces this replica's note on a topic, which the whole fleet can read for `keep`.
    pub async fn post(&self, topic: &str, note: Vec<u8>, keep: Duration) -> Result<(), StoreError> {
        self.redis.as_ref().ok_or(StoreError)?.post(topic, note, keep).await
    }

    /// Every replica's current note on a topic.
    pub async fn read(&self, topic: &str) -> Result<Vec<(ReplicaId, Vec<u8>)>, StoreError> {
        self.redis.as_ref().ok_or(StoreError)?.read(topic).await
    }

    pub fn has_redis(&self) -> bool {
        self.redis.is_some()
    }

    /// The time on the fleet's clock, which is Redis's, so that replicas agree on it.
    pub fn date(&self) -> Micros {
        Redis::date(self.redis.as_deref())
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
        let is_connected = self.redis.as_ref().is_none_or(|redis| redis.is_whole());
        self.places.fleet.as_ref().map(|fleet| is_connected && fleet.is_whole())
    }

    /// Whether Redis will evict states when its memory is full.
    pub fn store_evicts(&self) -> bool {
        self.redis.as_ref().is_some_and(|redis| redis.is_evicting())
    }

    /// How often this replica has found that Redis lost a client's count or ban, and put it back.
    pub fn lost_states(&self) -> u64 {
        self.places.fleet.as_ref().map_or(0, Fleet::lost_states)
    }

    /// Returns leases and slots to Redis, and leaves the fleet.
    pub async fn shutdown(&self) {
        if let Some(fleet) = &self.places.fleet {
            fleet.give_everything_back().await;
        }
        if let Some(redis) = &self.redis {
            redis.leave().await;
        }
    }
}
