//! Replicas on one store, and a record of each request that is sent to them.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::tz::TimeZone;
use parking_lot::{Mutex, MutexGuard};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::store::{Connection, Server, THREADS};
use crate::clock::{Clock, MILLISECOND, Micros, SECOND};
use crate::config::{Budget, Period, Policy};
use crate::fingerprint::Fingerprint;
use crate::limit::adjustment::Adjustment;
use crate::limit::algorithm::State;
use crate::limit::algorithm::tests::{START, rate};
use crate::limit::caller::Caller;
use crate::limit::decision::Outcome;
use crate::limit::fleet::threads;
use crate::limit::limiter::Limiter;
use crate::limit::reading::Reading;
use crate::limit::rule::{OwnedClaim, Rule, Shape};

/// The store's clock starts in the middle of a month, two seconds before an hour ends.
const ORIGIN: Micros = START + 15 * 86_400 * SECOND - 2 * SECOND;
/// A window in which nothing returns during a run.
pub const YEARS: u64 = 1000 * 86_400;

pub struct Fleet {
    pub replicas: Vec<(Limiter, Arc<Connection>)>,
    pub random: Rng,
    /// What a request is like unless it says otherwise.
    pub usual: Request,
    server: Arc<Mutex<Server>>,
    clock: Clock,
    pub requests: JoinSet<Record>,
}

#[derive(Clone, Default)]
pub struct Request {
    pub claims: Vec<OwnedClaim>,
    pub address: u32,
    /// The caller leaves after this long, if it has no answer yet.
    pub patience: Option<Duration>,
    /// How long the response takes.
    pub work: Duration,
    /// What its open charges settle at. Otherwise they are dropped.
    pub amount: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub address: u32,
    pub asked: Micros,
    pub answered: Micros,
    pub ended: Micros,
    /// `None` if the caller left.
    pub outcome: Option<Outcome>,
    pub readings: Vec<Reading>,
    pub amount: Option<u64>,
    /// The replica's connection was down during the request or just before.
    pub met_outage: bool,
}

impl Record {
    pub fn is_admitted(&self) -> bool {
        self.outcome == Some(Outcome::Admitted)
    }
}

pub fn admitted(records: &[Record]) -> u64 {
    records.iter().filter(|record| record.is_admitted()).count() as u64
}

pub fn claim(rule: &Arc<Rule>, client: impl ToString) -> OwnedClaim {
    OwnedClaim { rule: rule.clone(), client: Fingerprint::of(client.to_string()), cost: 1 }
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The first four can be leased.
pub fn every_algorithm(permits: u64, seconds: u64) -> [Budget; 6] {
    let (rate, period) =
        (rate(permits, seconds), if seconds == YEARS { Period::Month } else { Period::Hour });
    [
        Budget::SlidingWindow(rate),
        Budget::FixedWindow(rate),
        Budget::TokenBucket { rate, burst: permits },
        Budget::LeakyBucket { rate, burst: permits, warmup: Duration::ZERO },
        Budget::SlidingLog(rate),
        Budget::Calendar { permits, period, timezone: TimeZone::UTC },
    ]
}

impl Fleet {
    /// Its usual request is one client's, under one rule.
    pub fn new(seed: u64, replicas: usize, budget: &Budget, policy: Policy) -> Self {
        let (mut random, clock) = (Rng::with_seed(seed), Clock::starting_at(ORIGIN));
        let server = Arc::new(Mutex::new(Server::new(clock.clone(), replicas as u64, random.fork())));
        let replica = |index| {
            let connection = Arc::new(Connection::new(&server, index));
            let clock = Clock::starting_at(ORIGIN + random.i64(-9..9) * 3600 * SECOND);
            (Limiter::on(Some(connection.clone()), 100_000, clock), connection)
        };
        let replicas = (0..replicas).map(replica).collect();
        let usual =
            Request { claims: vec![claim(&Rule::new("l", budget, policy), "a")], ..Request::default() };
        Self { replicas, random, usual, server, clock, requests: JoinSet::new() }
    }

    /// Gives each replica several threads, whose calls can overtake each other.
    pub fn add_threads(&self) {
        self.replicas.iter().for_each(|(limiter, _)| (1..THREADS).for_each(|_| limiter.add_thread()));
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock()
    }

    pub fn rule(&self) -> Arc<Rule> {
        self.usual.claims[0].rule.clone()
    }

    /// What the store holds now.
    pub fn stored(&self, claim: &OwnedClaim) -> State {
        let server = &mut *self.server();
        let now = server.now(0);
        server.model.stored(claim.borrow(), now).state.clone()
    }

    pub fn start(&mut self, replica: usize, request: Request) {
        let ((limiter, connection), clock) = (self.replicas[replica].clone(), self.clock.clone());
        let thread = self.requests.len() % THREADS;
        self.requests.spawn(async move {
            threads::pretend_to_be(thread);
            let Request { claims, address, patience, work, amount } = request;
            let claims = Vec::from_iter(claims.iter().map(OwnedClaim::borrow));
            let (asked, arrived) = (clock.now(), Instant::now());
            let caller = Caller { address: Some(Ipv4Addr::from_bits(address).into()), arrived };
            let acquire = limiter.acquire_for(&claims, caller);
            let mut decision = timeout(patience.unwrap_or(Duration::from_secs(3600)), acquire).await.ok();
            let answered = clock.now();
            if let Some(decision) = decision.as_mut().filter(|decision| !decision.charges.is_empty()) {
                sleep(work).await;
                decision.charges.settle(|_, _| amount);
            }
            Record {
                address,
                asked,
                answered,
                ended: clock.now(),
                outcome: decision.as_ref().map(|decision| decision.outcome),
                readings: decision.map_or_else(Vec::new, |decision| decision.readings.to_vec()),
                amount,
                // Asking for the replies that were lost takes a moment longer.
                met_outage: connection.was_down_since(arrived - millis(600)),
            }
        });
    }

    /// Sends the usual request evenly for a time, each to one of the first `replicas`.
    pub async fn send(&mut self, per_second: u64, span: Duration, replicas: usize) {
        self.send_with(per_second, span, |fleet| (fleet.random.usize(..replicas), fleet.usual.clone())).await;
    }

    /// The same, with a replica and a request that `next` chooses.
    pub async fn send_with(
        &mut self,
        per_second: u64,
        span: Duration,
        mut next: impl FnMut(&mut Self) -> (usize, Request),
    ) {
        let step = (1000 / per_second).max(1);
        for milli in (0..span.as_millis() as u64).step_by(step as usize) {
            for _ in (per_second * milli).div_ceil(1000)..(per_second * (milli + step)).div_ceil(1000) {
                let (replica, request) = next(self);
                self.start(replica, request);
            }
            sleep(millis(step)).await;
        }
    }

    /// Waits for the requests that were started, and returns them in the order of their sending.
    pub async fn records(&mut self) -> Vec<Record> {
        let mut records = std::mem::take(&mut self.requests).join_all().await;
        records.sort_by_key(|record| record.asked);
        records
    }

    /// Sends the usual request to a replica `count` times in a row. Returns how many are admitted.
    pub async fn admits(&mut self, replica: usize, count: usize) -> u64 {
        let mut total = 0;
        for _ in 0..count {
            self.start(replica, self.usual.clone());
            total += admitted(&self.records().await);
        }
        total
    }

    pub async fn adjust(&self, replica: usize, claim: &OwnedClaim, adjustment: Adjustment) -> Reading {
        self.replicas[replica].0.adjust(&claim.rule, claim.client, adjustment).await.unwrap()
    }

    /// A request counts against a span only if it was both asked and answered inside it.
    pub fn assert_never_over(&self, records: &[Record], context: &str) {
        let admitted = Vec::from_iter(records.iter().filter(|record| record.is_admitted()));
        let within = |start: Micros, end: Micros| {
            let later = &admitted[admitted.partition_point(|record| record.asked < start)..];
            later.iter().take_while(|record| record.asked < end).filter(|it| it.answered < end).count() as u64
        };
        let rule = self.rule();
        let starts = BTreeSet::from_iter(admitted.iter().map(|record| record.asked)).into_iter();
        let spans: Vec<(Micros, Micros, u64)> = match rule.shape {
            Shape::Counter | Shape::Calendar => {
                self.server().windows.iter().map(|&(start, end)| (start, end, rule.capacity)).collect()
            }
            Shape::Bucket => {
                let allowed =
                    |length: Micros| rule.capacity + rule.refill * length as u64 / rule.window as u64;
                let lengths = [1, 5, 50, 300].map(|millis| millis * MILLISECOND);
                starts
                    .flat_map(|start| lengths.map(|length| (start, start + length + 1, allowed(length))))
                    .collect()
            }
            _ => starts.map(|start| (start, start + rule.window, rule.capacity)).collect(),
        };
        assert!(!spans.is_empty());
        for (start, end, allowed) in spans {
            assert!(within(start, end) <= allowed, "{context}: {} in {} µs", within(start, end), end - start);
        }
    }
}
