//! Where one worker counts and logs the requests of one configuration.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use super::labeller::Labeller;
use super::rulebook::Rulebook;
use crate::telemetry::{Count, LimitMeter, Meter, NO_ROUTE, Refusals, RouteMeter, access_log};

/// A worker's ends of the telemetry, which it keeps across reloads.
pub struct Sinks {
    pub meter: Meter,
    pub refusals: Refusals,
    pub labeller: Labeller,
    pub log: access_log::Buffer,
}

/// Meters are looked up on first use, so a reload of ten thousand routes does not stall a worker.
pub struct Recorder {
    pub(super) rulebook: Arc<Rulebook>,
    pub sinks: Rc<Sinks>,
    /// One for each route, then one for requests that match none.
    routes: Vec<OnceCell<Rc<RouteMeter>>>,
    limits: Vec<OnceCell<Arc<LimitMeter>>>,
    used: Vec<OnceCell<Arc<Count>>>,
}

impl Recorder {
    pub fn new(rulebook: Arc<Rulebook>, sinks: Rc<Sinks>) -> Rc<Self> {
        let routes = vec![OnceCell::new(); rulebook.config().routes.len() + 1];
        let limits = vec![OnceCell::new(); rulebook.limits().len()];
        let used = vec![OnceCell::new(); limits.len()];
        Rc::new(Self { rulebook, sinks, routes, used, limits })
    }

    pub fn route_meter(&self, route: Option<usize>) -> &RouteMeter {
        let routes = &self.rulebook.config().routes;
        let name = || route.map_or(NO_ROUTE, |route| &routes[route].name);
        self.routes[route.unwrap_or(routes.len())].get_or_init(|| self.sinks.meter.route(name()))
    }

    pub(super) fn used_meter(&self, limit: usize) -> Arc<Count> {
        let config = &self.rulebook.limits()[limit].config;
        self.used[limit].get_or_init(|| self.sinks.meter.used(&config.name, config.measure.unit())).clone()
    }

    pub(super) fn limit_meter(&self, limit: usize) -> &LimitMeter {
        self.limits[limit].get_or_init(|| self.sinks.meter.limit(&self.rulebook.limits()[limit].config.name))
    }
}
