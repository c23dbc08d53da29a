//! One worker's counters.
//!
//! A counter that all workers add to moves its cache line between cores on every request. Here
//! each cell has one writer, so counting is a plain load and store.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Outcome;
use super::metrics::{ByLabel, Cells};

/// The upper bounds of the duration histogram in microseconds. The last has no bound.
pub(super) const BUCKETS: [u64; 17] = [
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    60_000_000,
    u64::MAX,
];

/// A number that one thread adds to and any thread reads.
#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn increment(&self) {
        self.add(1);
    }

    fn add(&self, amount: u64) {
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
}

/// One worker's count of the requests on a route that a limit touched without refusing them.
#[derive(Debug, Default)]
pub struct Hindrances {
    pub delayed: Count,
    pub shadow_refused: Count,
}

/// One worker's count of one route's requests.
pub struct RouteMeter {
    pub hindered: Arc<Hindrances>,
    name: Arc<str>,
    all: Arc<Cells>,
    /// A route sees few statuses, and its usual one early, so a search ends at once.
    seen: RefCell<Vec<(u16, Outcome, Arc<Count>)>>,
}

impl RouteMeter {
    pub fn count(&self, status: u16, outcome: Outcome) {
        let mut seen = self.seen.borrow_mut();
        if let Some((.., cell)) = seen.iter().find(|row| (row.0, row.1) == (status, outcome)) {
            return cell.increment();
        }
        let cell = enrol(&self.all.requests, (self.name.clone(), status, outcome));
        cell.increment();
        seen.push((status, outcome, cell));
    }
}

/// Hands a worker its cells, the same ones for the same name after a reload.
pub struct Meter {
    all: Arc<Cells>,
    routes: RefCell<HashMap<Arc<str>, Rc<RouteMeter>>>,
    limits: RefCell<HashMap<Arc<str>, Arc<LimitMeter>>>,
    durations: Arc<Durations>,
}

impl Meter {
    pub(super) fn new(all: Arc<Cells>) -> Self {
        let durations = Arc::<Durations>::default();
        all.durations.lock().push(durations.clone());
        Self { all, routes: RefCell::default(), limits: RefCell::default(), durations }
    }

    pub fn route(&self, name: &str) -> Rc<RouteMeter> {
        let mut routes = self.routes.borrow_mut();
        let meter = routes.entry(name.into()).or_insert_with_key(|name| {
            Rc::new(RouteMeter {
                hindered: enrol(&self.all.routes, name.clone()),
                name: name.clone(),
                all: self.all.clone(),
                seen: RefCell::default(),
            })
        });
        meter.clone()
    }

    pub fn limit(&self, name: &str) -> Arc<LimitMeter> {
        let mut limits = self.limits.borrow_mut();
        let meter = limits.entry(name.into()).or_insert_with(|| enrol(&self.all.limits, name.into()));
        meter.clone()
    }

    /// Records how long a request took to answer.
    pub fn time(&self, duration: Duration) {
        let micros = duration.as_secs() * 1_000_000 + u64::from(duration.subsec_micros());
        let bucket = BUCKETS.iter().take_while(|&&bound| bound < micros).count();
        self.durations.buckets[bucket].increment();
        self.durations.total_micros.add(micros);
    }
}

/// A new cell, which readers will add to the others under `label`.
fn enrol<L: Ord, T: Default>(all: &ByLabel<L, T>, label: L) -> Arc<T> {
    let cell = Arc::<T>::default();
    all.lock().entry(label).or_default().push(cell.clone());
    cell
}
