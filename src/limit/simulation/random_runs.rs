//! Every pair of options under every algorithm, with a random outage policy, fleet size and faults.
//!
//! Nothing returns to these budgets during a run. So every charge has ended exactly once if what the
//! store holds at the end is what the admitted requests settled at.

use std::time::Duration;

use tokio::time::{advance, sleep};

use super::fleet::{Fleet, Record, Request, YEARS, claim, every_algorithm, millis};
use super::store::{Network, TIMEOUT};
use crate::clock::micros;
use crate::config::{Budget, Charging, OnStoreFailure, Policy, Scope};
use crate::limit::adjustment::Adjustment;
use crate::limit::algorithm::tests::rate;
use crate::limit::decision::Outcome;
use crate::limit::rule::{OwnedClaim, Rule, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Feature {
    Shadow,
    Ban,
    CountStatus,
    LateCost,
    Queue,
    Warmup,
    Cost,
    /// A second limit, on another shard.
    Stacked,
    StackedInMemory,
    /// A concurrency limit with a queue, beside the first.
    StackedSlots,
    /// A budget that is large enough to be leased.
    Leases,
}

const FEATURES: [Feature; 11] = {
    use Feature::*;
    [Shadow, Ban, CountStatus, LateCost, Queue, Warmup, Cost, Stacked, StackedInMemory, StackedSlots, Leases]
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    LateReplies,
    CallersLeave,
    Flood,
    Pause,
    Outage(Network),
    Eviction,
    EmptyRestart,
}

const FAULTS: [Fault; 9] = {
    use Fault::*;
    let [down, lost, delayed] =
        [Outage(Network::Down), Outage(Network::LosesReplies), Outage(Network::DelaysCalls)];
    [LateReplies, CallersLeave, Flood, Pause, down, lost, delayed, Eviction, EmptyRestart]
};

const FLOODER: u32 = 1;
const MAX_WAIT: Duration = Duration::from_millis(300);

struct Run {
    fleet: Fleet,
    features: [Feature; 2],
    faults: [Fault; 3],
    records: Vec<Record>,
    context: String,
}

#[tokio::test(start_paused = true)]
async fn every_pair_of_options_keeps_the_promises_through_any_faults() {
    let pairs =
        (0..FEATURES.len()).flat_map(|first| FEATURES[first..].iter().map(move |&it| [FEATURES[first], it]));
    let (mut seed, mut outcomes) = (0, Vec::new());
    for features in pairs {
        for algorithm in 0..7 {
            seed += 1;
            let Some(mut run) = Run::new(seed, features, algorithm) else { continue };
            run.play().await;
            run.assert_waits_are_bounded_and_only_outages_fall_back();
            run.assert_never_far_over();
            run.assert_every_charge_ended_once();
            outcomes.extend(run.records.iter().map(|record| record.outcome));
        }
    }
    let kinds = [Outcome::Admitted, Outcome::Refused, Outcome::Unavailable, Outcome::Busy].map(Some);
    for kind in kinds.into_iter().chain([None]) {
        assert!(outcomes.iter().filter(|&&outcome| outcome == kind).count() > 100, "too few of {kind:?}");
    }
}

impl Run {
    /// `None` if the features do not go with each other or with the algorithm.
    fn new(seed: u64, features: [Feature; 2], algorithm: usize) -> Option<Self> {
        let (has, mut random) = (|feature| features.contains(&feature), fastrand::Rng::with_seed(seed));
        let permits = if has(Feature::Leases) { 1500 } else { random.u64(50..200) };
        let mut budget =
            every_algorithm(permits, YEARS).get(algorithm).cloned().unwrap_or(Budget::Concurrency(8));
        match &mut budget {
            Budget::LeakyBucket { warmup, .. } if has(Feature::Warmup) => {
                *warmup = Duration::from_secs(YEARS)
            }
            _ if has(Feature::Warmup) => return None,
            Budget::Concurrency(_) if has(Feature::Cost) || has(Feature::Leases) => return None,
            _ => {}
        }
        if has(Feature::LateCost) && budget.check_measurable().is_err() {
            return None;
        }
        let policies =
            [OnStoreFailure::Share, OnStoreFailure::Local, OnStoreFailure::Allow, OnStoreFailure::Deny];
        let policy = Policy {
            on_store_failure: policies[random.usize(..4)],
            shadow: has(Feature::Shadow),
            ban: Duration::from_secs(if has(Feature::Ban) { 3600 } else { 0 }),
            refundable: has(Feature::CountStatus),
            charging: if has(Feature::LateCost) { Charging::Reserved } else { Charging::UpFront },
            max_wait: if has(Feature::Queue) { MAX_WAIT } else { Duration::ZERO },
            ..Policy::default()
        };
        if policy.ineffective_options(&budget).iter().any(|option| option.is_set) {
            return None;
        }
        let replicas = [1, 2, 3, 7, 50][random.usize(..5)];
        let mut fleet = Fleet::new(seed, replicas, &budget, policy);
        if replicas < 50 && seed.is_multiple_of(2) {
            fleet.add_threads();
        }
        fleet.usual.claims[0].cost = if has(Feature::Cost) { 3 } else { 1 };
        let plain = Policy { on_store_failure: policy.on_store_failure, ..Policy::default() };
        let window = Budget::FixedWindow(rate(random.u64(50..400), YEARS));
        let others = [
            (Feature::Stacked, window.clone(), plain),
            (Feature::StackedInMemory, window, Policy { scope: Scope::Local, ..Policy::default() }),
            (Feature::StackedSlots, Budget::Concurrency(6), Policy { max_wait: MAX_WAIT, ..plain }),
        ];
        for (feature, budget, policy) in others.into_iter().filter(|(feature, ..)| has(*feature)) {
            fleet.usual.claims.push(claim(&Rule::new(&format!("{feature:?}"), &budget, policy), seed));
        }
        let faults = [(); 3].map(|()| FAULTS[random.usize(..FAULTS.len())]);
        let context =
            format!("seed {seed}, {replicas} replicas, {faults:?}, {features:?}, {budget:?}, {policy:?}");
        Some(Self { fleet, features, faults, records: Vec::new(), context })
    }

    fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    async fn play(&mut self) {
        for fault in self.faults {
            self.send(millis(150), false).await;
            match fault {
                Fault::LateReplies => {
                    for lag in [150, self.fleet.random.u64(200..350)] {
                        self.fleet.server().lag = millis(lag);
                        self.send(millis(200), false).await;
                    }
                    self.fleet.server().lag = Duration::ZERO;
                }
                Fault::CallersLeave => self.send(millis(300), true).await,
                Fault::Flood => self.flood().await,
                Fault::Pause => advance(millis(self.fleet.random.u64(300..3000))).await,
                Fault::Outage(network) => {
                    self.fleet.server().network = network;
                    let span = millis(self.fleet.random.u64(20..600));
                    self.send(span, false).await;
                    self.fleet.server().network = Network::Well;
                }
                Fault::Eviction | Fault::EmptyRestart => self.lose_data(fault).await,
            }
        }
        self.send(millis(300), false).await;
        self.rest().await;
    }

    async fn send(&mut self, span: Duration, callers_leave: bool) {
        let (is_late_cost, per_second) =
            (self.has(Feature::LateCost), if self.has(Feature::Leases) { 1000 } else { 150 });
        let next = |fleet: &mut Fleet| {
            let (random, cost) = (&mut fleet.random, fleet.usual.claims[0].cost);
            let amount = if is_late_cost { random.u64(..=2 * cost) } else { cost * random.u64(..2) };
            let request = Request {
                patience: (callers_leave && random.bool()).then(|| millis(random.u64(..4))),
                work: millis(random.u64(..60)),
                amount: (random.u8(..8) > 0).then_some(amount),
                ..fleet.usual.clone()
            };
            (random.usize(..fleet.replicas.len()), request)
        };
        self.fleet.send_with(per_second, span, next).await;
    }

    async fn flood(&mut self) {
        let other = Rule::new("flooded", &Budget::FixedWindow(rate(1, 1)), Policy::default());
        for key in 0..1500 {
            self.fleet.start(
                0,
                Request { claims: vec![claim(&other, key)], address: FLOODER, ..Request::default() },
            );
        }
    }

    /// A replica puts back what it last saw, so this first lets each see how every charge has ended.
    async fn lose_data(&mut self, fault: Fault) {
        self.rest().await;
        self.assert_every_charge_ended_once();
        self.look_on_every_replica().await;
        if fault == Fault::EmptyRestart {
            self.fleet.server().lose_everything();
            return sleep(millis(200)).await;
        }
        self.fleet.server().model.0.clear();
        self.look_on_every_replica().await;
    }

    async fn look_on_every_replica(&self) {
        for replica in 0..self.fleet.replicas.len() {
            for claim in &self.fleet.usual.claims {
                self.fleet.adjust(replica, claim, Adjustment::Look).await;
            }
        }
    }

    async fn rest(&mut self) {
        let records = self.fleet.records().await;
        self.records.extend(records.into_iter().filter(|record| record.address != FLOODER));
        sleep(millis(1500)).await;
    }

    fn met_outage(&self) -> bool {
        self.records.iter().any(|record| record.met_outage)
    }

    fn assert_waits_are_bounded_and_only_outages_fall_back(&self) {
        // A request in line for a slot asks on arrival, may be asking when its time is up, and asks as it leaves.
        let waits_in_line = self.fleet.usual.claims.iter().any(|claim| claim.rule.waits_for_slots());
        let longest = if waits_in_line { MAX_WAIT + TIMEOUT * 4 } else { TIMEOUT * 4 / 3 };
        let (is_paused, is_slow) =
            (self.faults.contains(&Fault::Pause), self.faults.contains(&Fault::LateReplies));
        for record in &self.records {
            let context = || format!("{}: {record:?}", self.context);
            assert!(is_paused || record.answered - record.asked <= micros(longest), "{}", context());
            assert!(record.met_outage || !record.readings.iter().any(|it| it.fell_back), "{}", context());
            assert!(is_slow || self.met_outage() || record.outcome != Some(Outcome::Busy), "{}", context());
        }
    }

    /// The requests that the claim at `index` counted, with what each settled at.
    fn counted(&self, index: usize) -> impl Iterator<Item = (&Record, u64)> {
        let OwnedClaim { rule, cost, .. } = &self.fleet.usual.claims[index];
        let is_counted = move |record: &&Record| {
            // A shadow limit passes a request that it has no room or no time for.
            let reading = record.readings.get(index).filter(|_| record.is_admitted());
            reading.is_some_and(|reading| reading.has_room() && (reading.fell_back || !reading.is_unknown))
        };
        let amount = move |record: &Record| {
            record.amount.filter(|_| rule.stays_open() && rule.shape != Shape::Slots).unwrap_or(*cost)
        };
        self.records.iter().filter(is_counted).map(move |record| (record, amount(record)))
    }

    fn assert_never_far_over(&self) {
        let replicas = self.fleet.replicas.len() as u64;
        for (index, OwnedClaim { rule, cost, .. }) in self.fleet.usual.claims.iter().enumerate() {
            let most = match rule.policy().on_store_failure {
                _ if !rule.is_shared() => replicas * rule.capacity,
                _ if !self.met_outage() => rule.capacity,
                OnStoreFailure::Deny if !rule.policy().shadow => rule.capacity,
                OnStoreFailure::Share => 3 * rule.capacity + replicas * cost,
                OnStoreFailure::Local => (replicas + 1) * rule.capacity,
                OnStoreFailure::Allow | OnStoreFailure::Deny => continue,
            };
            let used = match rule.shape {
                Shape::Slots => {
                    let in_flight = |moment| {
                        self.counted(index)
                            .filter(|(it, _)| (it.answered..it.ended).contains(&moment))
                            .count()
                    };
                    self.counted(index)
                        .map(|(record, _)| in_flight(record.answered) as u64)
                        .max()
                        .unwrap_or(0)
                }
                // What a request used beyond its reservation is a debt, and may pass the limit.
                _ => self.counted(index).map(|(_, amount)| amount.min(*cost)).sum(),
            };
            assert!(used <= most, "{}: {used} under claim {index}", self.context);
        }
    }

    fn assert_every_charge_ended_once(&self) {
        let shared = self.fleet.usual.claims.iter().enumerate().filter(|(_, claim)| claim.rule.is_shared());
        for (index, claim) in shared {
            let (rule, stored) = (&claim.rule, self.fleet.stored(claim));
            let settled: u64 = self.counted(index).map(|(_, amount)| amount).sum();
            let not_admitted =
                self.records.iter().filter(|record| !record.is_admitted() || record.met_outage);
            let allowed_anything = self.met_outage() && !rule.denies_in_outage() && {
                matches!(rule.policy().on_store_failure, OnStoreFailure::Allow | OnStoreFailure::Deny)
            };
            let least = if allowed_anything { settled.min(rule.capacity) } else { settled };
            let expected = match rule.shape {
                Shape::Slots => 0..=0,
                _ if rule.warmup > 0 => {
                    least..=settled * 3 + 3 * claim.cost * not_admitted.count() as u64 + 1
                }
                // A turn stays taken if others have queued behind it.
                _ if rule.gives_turns() && stored.used(rule) > rule.capacity => least..=u64::MAX,
                // A bucket keeps the crumb that had drained before a refund, and it counts as a permit.
                Shape::Bucket => least..=settled + 1,
                _ => least..=settled,
            };
            let context = format!("{}: claim {index} settled {settled}, {stored:?}", self.context);
            assert!(stored.held == 0 && expected.contains(&stored.used(rule)), "{context}");
        }
        let lost_data =
            self.faults.iter().any(|fault| matches!(fault, Fault::Eviction | Fault::EmptyRestart));
        let alarms: u64 = self.fleet.replicas.iter().map(|(limiter, _)| limiter.lost_states()).sum();
        assert!(lost_data || alarms == 0, "{}: {alarms} false alarms", self.context);
    }
}
