//! The handles through which one worker counts.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::cells::{BUCKETS, ByLabel, Cells, Count, LimitMeter, RouteEvents, UsedLabels};
use super::outcome::Outcome;

/// The `route` label of a request that matched none.
pub const NO_ROUTE: &str = "(none)";

/// One worker's count of one route's requests.
pub struct RouteMeter {
    pub events: Arc<RouteEvents>,
    name: Arc<str>,
    all: Arc<Cells>,
    /// A route sees few statuses, and its usual one early, so a search ends at once.
    statuses: RefCell<Vec<(u16, Outcome, Arc<Count>)>>,
}

impl RouteMeter {
    /// Records how long a request took to answer.
    pub fn time(&self, duration: Duration) {
        let micros = duration.as_secs() * 1_000_000 + u64::from(duration.subsec_micros());
        let bucket = BUCKETS.iter().take_while(|&&bound| bound < micros).count();
        self.events.durations.buckets[bucket].increment();
        self.events.durations.total_micros.add(micros);
    }

    pub fn count(&self, status: u16, outcome: Outcome) {
        let mut statuses = self.statuses.borrow_mut();
        if let Some((.., cell)) = statuses.iter().find(|row| (row.0, row.1) == (status, outcome)) {
            return cell.increment();
        }
        let cell = add_cell(&self.all.requests, (self.name.clone(), status, outcome));
        cell.increment();
        statuses.push((status, outcome, cell));
    }
}

/// Hands a worker its cells, the same ones for the same name after a reload.
pub struct Meter {
    all: Arc<Cells>,
    routes: RefCell<HashMap<Arc<str>, Rc<RouteMeter>>>,
    limits: RefCell<HashMap<Arc<str>, Arc<LimitMeter>>>,
    used: RefCell<HashMap<UsedLabels, Arc<Count>>>,
}

impl Meter {
    pub(super) fn new(all: Arc<Cells>) -> Self {
        Self { all, routes: RefCell::default(), limits: RefCell::default(), used: RefCell::default() }
    }

    pub fn route(&self, name: &str) -> Rc<RouteMeter> {
        let mut routes = self.routes.borrow_mut();
        let meter = routes.entry(name.into()).or_insert_with_key(|name| {
            Rc::new(RouteMeter {
                events: add_cell(&self.all.routes, name.clone()),
                name: name.clone(),
                all: self.all.clone(),
                statuses: RefCell::default(),
            })
        });
        meter.clone()
    }

    /// Counts what requests settle at under a limit with a `measure`.
    pub fn used(&self, limit: &str, unit: &'static str) -> Arc<Count> {
        let mut used = self.used.borrow_mut();
        used.entry((limit.into(), unit))
            .or_insert_with_key(|labels| add_cell(&self.all.used, labels.clone()))
            .clone()
    }

    pub fn limit(&self, name: &str) -> Arc<LimitMeter> {
        let mut limits = self.limits.borrow_mut();
        let meter = limits.entry(name.into()).or_insert_with(|| add_cell(&self.all.limits, name.into()));
        meter.clone()
    }
}

/// A new cell, which readers will add to the others under `label`.
fn add_cell<L: Ord, T: Default>(all: &ByLabel<L, T>, label: L) -> Arc<T> {
    let cell = Arc::<T>::default();
    all.lock().entry(label).or_default().push(cell.clone());
    cell
}
