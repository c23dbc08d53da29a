//! The counters themselves.
//!
//! A counter that all workers add to moves its cache line between cores on every request. Here
//! each cell has one writer, so counting is a plain load and store, and a reader adds them up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::outcome::Outcome;

/// The upper bounds of the duration histogram in microseconds. The last has no bound.
#[rustfmt::skip]
pub(super) const BUCKETS: [u64; 17] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 60_000_000, u64::MAX,
];

/// A number that one thread adds to and any thread reads.
#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn increment(&self) {
        self.add(1);
    }

    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug, Default)]
pub(super) struct Durations {
    pub buckets: [Count; BUCKETS.len()],
    pub total_micros: Count,
}

/// One worker's count of one limit's decisions.
#[derive(Debug, Default)]
pub struct LimitMeter {
    pub allowed: Count,
    pub delayed: Count,
    pub refused: Count,
    pub shadow_refused: Count,
    pub fallbacks: Count,
    pub shed_no_slot: Count,
    pub shed_max_wait: Count,
    pub shed_queue_full: Count,
}

/// One worker's count of what befell a route's requests, apart from their status.
#[derive(Debug, Default)]
pub struct RouteEvents {
    pub delayed: Count,
    pub shadow_refused: Count,
    pub cut_by_upstream: Count,
    pub cut_by_client: Count,
    pub(super) durations: Durations,
}

/// How many requests on a route ended one way, since the start.
pub struct RequestCount {
    pub route: Arc<str>,
    pub status: u16,
    pub outcome: Outcome,
    pub count: u64,
}

/// A route's [`RouteEvents`], since the start.
pub struct RouteCounts {
    pub route: Arc<str>,
    pub delayed: u64,
    pub shadow_refused: u64,
    pub cut_by_upstream: u64,
    pub cut_by_client: u64,
}

/// What a limit has decided, since the start.
pub struct LimitCounts {
    pub limit: Arc<str>,
    pub allowed: u64,
    pub delayed: u64,
    pub refused: u64,
    pub shadow_refused: u64,
    /// Decisions left to `on_store_failure`.
    pub fallbacks: u64,
    /// The refusals of a slot, by reason.
    pub shed: [(&'static str, u64); 3],
}

/// A route's name, a status and an outcome.
type RequestLabels = (Arc<str>, u16, Outcome);
/// A limit's name and its unit.
pub(super) type UsedLabels = (Arc<str>, &'static str);
pub(super) type ByLabel<L, T> = Mutex<BTreeMap<L, Vec<Arc<T>>>>;

/// Every worker's cells, by label. Labels are names, so counts outlive a reload.
#[derive(Debug, Default)]
pub(super) struct Cells {
    pub requests: ByLabel<RequestLabels, Count>,
    pub routes: ByLabel<Arc<str>, RouteEvents>,
    pub limits: ByLabel<Arc<str>, LimitMeter>,
    /// By limit and unit.
    pub used: ByLabel<UsedLabels, Count>,
}

impl Cells {
    pub fn requests(&self) -> Vec<RequestCount> {
        let requests = self.requests.lock();
        let totals = requests.iter().map(|((route, status, outcome), cells)| RequestCount {
            route: route.clone(),
            status: *status,
            outcome: *outcome,
            count: cells.iter().map(|cell| cell.get()).sum(),
        });
        totals.collect()
    }

    pub fn routes(&self) -> Vec<RouteCounts> {
        let routes = self.routes.lock();
        let totals = routes.iter().map(|(route, workers)| {
            let sum = |cell: fn(&RouteEvents) -> &Count| workers.iter().map(|each| cell(each).get()).sum();
            RouteCounts {
                route: route.clone(),
                delayed: sum(|events| &events.delayed),
                shadow_refused: sum(|events| &events.shadow_refused),
                cut_by_upstream: sum(|events| &events.cut_by_upstream),
                cut_by_client: sum(|events| &events.cut_by_client),
            }
        });
        totals.collect()
    }

    pub fn used(&self) -> Vec<(UsedLabels, u64)> {
        let used = self.used.lock();
        used.iter()
            .map(|(labels, cells)| (labels.clone(), cells.iter().map(|cell| cell.get()).sum()))
            .collect()
    }

    pub fn limits(&self) -> Vec<LimitCounts> {
        let limits = self.limits.lock();
        let totals = limits.iter().map(|(limit, meters)| {
            let sum = |cell: fn(&LimitMeter) -> &Count| meters.iter().map(|m| cell(m).get()).sum();
            LimitCounts {
                limit: limit.clone(),
                allowed: sum(|meter| &meter.allowed),
                delayed: sum(|meter| &meter.delayed),
                refused: sum(|meter| &meter.refused),
                shadow_refused: sum(|meter| &meter.shadow_refused),
                fallbacks: sum(|meter| &meter.fallbacks),
                shed: [
                    ("no_slot", sum(|meter| &meter.shed_no_slot)),
                    ("max_wait", sum(|meter| &meter.shed_max_wait)),
                    ("queue_full", sum(|meter| &meter.shed_queue_full)),
                ],
            }
        });
        totals.collect()
    }
}
