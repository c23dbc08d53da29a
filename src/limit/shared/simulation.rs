//! Several replicas on paused time, with clocks that disagree and replies that are slow, late or lost.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::model::Model;
use super::{Failure, Op, Seen, Store};
use crate::clock::{Clock, Micros, SECOND, micros};
use crate::config::{Budget, OnStoreFailure, Period, Policy};
use crate::fingerprint::Fingerprint;
use crate::limit::algorithm::Usage;
use crate::limit::algorithm::tests::{START, rate};
use crate::limit::rule::Shape;
use crate::limit::{Claim, Limiter, Outcome, Rule};

const TIMEOUT: Duration = Duration::from_millis(250);
/// The store's clock starts two seconds before an hour ends.
const ORIGIN: Micros = START - 2 * SECOND;

struct World {
    model: Model,
    random: Rng,
    is_faulty: bool,
    is_down: bool,
    /// Added to each reply's way back.
    lag: Duration,
    steps: usize,
    /// The start and end of each fixed or calendar window that was charged.
    windows: BTreeSet<(Micros, Micros)>,
}

/// One replica's connection. Like TCP, it keeps calls in order.
struct Link {
    world: Arc<Mutex<World>>,
    clock: Clock,
    lanes: usize,
    wire: tokio::sync::Mutex<()>,
}

impl Store for Link {
    fn lanes(&self) -> usize {
        self.lanes
    }

    fn lane_of(&self, client: Fingerprint) -> usize {
        client.bits() as usize % self.lanes
    }

    fn is_up(&self, _: usize) -> bool {
        !self.world.lock().is_down
    }

    fn data_losses(&self) -> u64 {
        1
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }

    fn replicas(&self) -> u64 {
        3
    }

    fn run<'a>(
        &'a self,
        _: usize,
        ops: &'a [Op],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Vec<Seen>, Failure>> {
        Box::pin(async move {
            let (there, back, luck) = {
                let world = &mut *self.world.lock();
                (
                    world.random.u64(0..3),
                    world.random.u64(0..3),
                    world.random.u16(..300) + 300 * u16::from(!world.is_faulty),
                )
            };
            let arrival = Instant::now() + Duration::from_millis(there + if luck == 0 { 100 } else { 0 });
            let in_order = self.wire.lock().await;
            sleep_until(arrival).await;
            let seen: Vec<_> =
                ops.iter().flat_map(|op| self.world.lock().run(op, self.clock.now())).collect();
            drop(in_order);
            if luck == 1 {
                sleep_until(deadline).await;
                return Err(Failure::InDoubt);
            }
            let lag = self.world.lock().lag;
            sleep(lag + Duration::from_millis(back + if luck == 2 { 200 } else { 0 })).await;
            Ok(seen)
        })
    }
}

impl World {
    fn run(&mut self, op: &Op, now: Micros) -> Vec<Seen> {
        self.steps += 1;
        let seen = self.model.run(op, now);
        for seen in &seen {
            if let Usage::Counter(window) = &seen.state.usage
                && window.used > 0
            {
                self.windows.insert((seen.state.born, window.ends));
            }
        }
        seen
    }
}

struct Simulation {
    world: Arc<Mutex<World>>,
    clock: Clock,
    replicas: Vec<Limiter>,
    /// Each with the client that it counts, so that two rules can sit in different lanes.
    rules: Arc<[(Arc<Rule>, Fingerprint)]>,
    random: Rng,
    /// Each gives when it was asked and answered, if it was admitted.
    requests: JoinSet<Option<(Micros, Micros)>>,
}

impl Simulation {
    fn new(seed: u64, budgets: &[Budget], is_faulty: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let clock = Clock::starting_at(ORIGIN);
        let world = World {
            model: Model::default(),
            random: random.fork(),
            is_faulty,
            is_down: false,
            lag: Duration::ZERO,
            steps: 0,
            windows: BTreeSet::new(),
        };
        let world = Arc::new(Mutex::new(world));
        let replica = |hours_off: Micros| {
            let link =
                Link { world: world.clone(), clock: clock.clone(), lanes: 4, wire: Default::default() };
            Limiter::on(Some(Arc::new(link)), 100, Clock::starting_at(ORIGIN + hours_off * 3600 * SECOND))
        };
        // Nothing is admitted without the store, so every admission is one that the fleet counted.
        let policy = Policy { on_store_failure: OnStoreFailure::Deny, ..Policy::default() };
        let rules = budgets
            .iter()
            .zip(0u8..)
            .map(|(budget, index)| (Rule::new(&index.to_string(), budget, policy), Fingerprint::of([index])));
        let replicas = [-5, 0, 7].map(replica).into();
        Self { replicas, rules: rules.collect(), world, clock, random, requests: JoinSet::new() }
    }

    /// Sends evenly for `millis`, each request to one of the first `replicas`.
    async fn send(&mut self, per_second: u64, millis: u64, replicas: usize) {
        for milli in 0..millis {
            for _ in per_second * milli / 1000..per_second * (milli + 1) / 1000 {
                let limiter = self.replicas[self.random.usize(..replicas)].clone();
                let (rules, clock) = (self.rules.clone(), self.clock.clone());
                self.requests.spawn(async move {
                    let claims: Vec<_> =
                        rules.iter().map(|(rule, client)| Claim { rule, client: *client, cost: 1 }).collect();
                    let asked = clock.now();
                    (limiter.acquire(&claims).await.outcome == Outcome::Admitted)
                        .then(|| (asked, clock.now()))
                });
            }
            sleep(Duration::from_millis(1)).await;
        }
    }

    async fn admitted(&mut self) -> Vec<(Micros, Micros)> {
        let mut admitted: Vec<_> =
            std::mem::take(&mut self.requests).join_all().await.into_iter().flatten().collect();
        admitted.sort_unstable();
        admitted
    }

    /// A request counts against a span only if it was both asked and answered inside it.
    fn assert_never_over(&self, admitted: &[(Micros, Micros)], seed: u64) {
        let within = |start: Micros, end: Micros| {
            let first = admitted.partition_point(|(asked, _)| *asked < start);
            admitted[first..]
                .iter()
                .take_while(|(asked, _)| *asked < end)
                .filter(|(_, answered)| *answered < end)
                .count() as u64
        };
        let rule = &self.rules[0].0;
        let starts: BTreeSet<_> = admitted.iter().map(|(asked, _)| *asked).collect();
        let spans: Vec<(Micros, Micros, u64)> = match rule.shape {
            Shape::Counter | Shape::Calendar => {
                self.world.lock().windows.iter().map(|&(start, end)| (start, end, rule.capacity)).collect()
            }
            Shape::Bucket => {
                let lengths = [1, 5, 50, 300].map(|millis| micros(Duration::from_millis(millis)));
                let allowed =
                    |length: Micros| rule.capacity + rule.refill * length as u64 / rule.window as u64;
                starts
                    .iter()
                    .flat_map(|&start| lengths.map(|length| (start, start + length + 1, allowed(length))))
                    .collect()
            }
            _ => starts.iter().map(|&start| (start, start + rule.window, rule.capacity)).collect(),
        };
        assert!(!spans.is_empty());
        for (start, end, allowed) in spans {
            assert!(
                within(start, end) <= allowed,
                "seed {seed}: {} in {} µs under {rule:?}",
                within(start, end),
                end - start
            );
        }
    }
}

fn every_algorithm(permits: u64, seconds: u64) -> [Budget; 6] {
    let rate = rate(permits, seconds);
    [
        Budget::SlidingWindow(rate),
        Budget::FixedWindow(rate),
        Budget::TokenBucket { rate, burst: permits },
        Budget::LeakyBucket { rate, burst: permits, warmup: Duration::ZERO },
        Budget::SlidingLog(rate),
        Budget::Calendar { permits, period: Period::Hour, timezone: TimeZone::UTC },
    ]
}

#[tokio::test(start_paused = true)]
async fn the_fleet_is_never_over_whatever_happens_to_replies() {
    for seed in 0..24 {
        let mut budgets = vec![every_algorithm(1200, 2)[seed as usize % 6].clone()];
        budgets.extend((seed >= 18).then(|| Budget::SlidingWindow(rate(5000, 6))));
        let mut fleet = Simulation::new(seed, &budgets, seed >= 6);
        for _ in 0..5 {
            let (steady, millis, replicas) =
                (fleet.random.u64(100..500), fleet.random.u64(200..1500), fleet.random.usize(1..=3));
            fleet.send(steady, millis, replicas).await;
            fleet.send(40_000, 35, 3).await;
        }
        let admitted = fleet.admitted().await;
        assert!(admitted.len() > 1200, "seed {seed}");
        fleet.assert_never_over(&admitted, seed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_at_nine_tenths_of_its_rate_is_never_refused() {
    for (seed, budget) in (0..).zip(&every_algorithm(2000, 2)[..5]) {
        let mut fleet = Simulation::new(seed, std::slice::from_ref(budget), false);
        fleet.send(900, 7000, 3).await;
        assert_eq!(fleet.admitted().await.len(), 6300, "{budget:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn held_permits_are_back_within_a_second() {
    for (seed, budget) in (0..).zip(&every_algorithm(3000, 86_400)[..4]) {
        let mut fleet = Simulation::new(seed, std::slice::from_ref(budget), false);
        fleet.send(2000, 300, 3).await;
        assert!(fleet.world.lock().steps < 300, "{budget:?} was not leased");
        sleep(Duration::from_secs(1)).await;
        fleet.send(100_000, 30, 1).await;
        sleep(Duration::from_secs(1)).await;
        fleet.send(100_000, 10, 1).await;
        assert_eq!(fleet.admitted().await.len(), 3000, "{budget:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_budget_is_never_held() {
    let mut fleet = Simulation::new(0, &every_algorithm(200, 60)[..1], false);
    fleet.send(2000, 100, 3).await;
    assert_eq!((fleet.admitted().await.len(), fleet.world.lock().steps), (200, 200));
}

#[tokio::test(start_paused = true)]
async fn busy_keys_and_floods_seldom_reach_the_store() {
    for (permits, admitted) in [(1_000_000, 10_000), (1, 1)] {
        for budget in &every_algorithm(permits, 60)[..4] {
            let mut fleet = Simulation::new(0, std::slice::from_ref(budget), false);
            fleet.send(5000, 2000, 3).await;
            assert_eq!(fleet.admitted().await.len(), admitted);
            assert!(fleet.world.lock().steps < 200, "{budget:?}: {} steps", fleet.world.lock().steps);
        }
    }
}

impl Simulation {
    fn with_policy(budget: Budget, policy: Policy) -> Self {
        let rules = [(Rule::new("l", &budget, policy), Fingerprint::of("a"))].into();
        Self { rules, ..Self::new(0, &[], false) }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_refill_a_bucket() {
    let mut fleet =
        Simulation::with_policy(Budget::TokenBucket { rate: rate(10, 1), burst: 100 }, Policy::default());
    for (is_down, millis) in [(false, 1000), (true, 10_000), (false, 1000)] {
        fleet.world.lock().is_down = is_down;
        fleet.send(200, millis, 1).await;
    }
    assert!((215..=221).contains(&fleet.admitted().await.len()));
}

#[tokio::test(start_paused = true)]
async fn a_ban_from_an_outage_reaches_the_fleet() {
    let policy = Policy { ban: Duration::from_secs(3600), ..Policy::default() };
    let mut fleet = Simulation::with_policy(Budget::FixedWindow(rate(5, 1)), policy);
    fleet.world.lock().is_down = true;
    fleet.send(1000, 10, 1).await;
    sleep(Duration::from_secs(5)).await;
    fleet.world.lock().is_down = false;
    sleep(Duration::from_secs(1)).await;
    fleet.send(1000, 30, 3).await;
    assert_eq!(fleet.admitted().await.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn no_request_outwaits_the_timeout_behind_a_backlog() {
    let mut fleet = Simulation::with_policy(Budget::SlidingLog(rate(1_000_000, 60)), Policy::default());
    fleet.world.lock().lag = Duration::from_millis(150);
    fleet.send(20_000, 600, 1).await;
    let waits: Vec<_> = fleet.admitted().await.iter().map(|(asked, answered)| answered - asked).collect();
    assert_eq!((waits.len(), waits.iter().max()), (12_000, Some(&micros(TIMEOUT))));
}
