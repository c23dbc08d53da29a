//! This replica's controllers. They are kept by the limit's name, so that a reload forgets nothing.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::controller::Controller;
use super::round::Sample;
use crate::clock::{Clock, Micros, micros};
use crate::limit::rule::Rule;

pub struct Controllers {
    clock: Clock,
    by_name: Mutex<HashMap<String, Controller>>,
}

/// Times one request for one adaptive limit. If it is just dropped, the request says nothing of the upstream.
pub struct Stopwatch {
    controllers: Arc<Controllers>,
    rule: Arc<Rule>,
    round: u64,
    route: u64,
    started: Micros,
    sample: Sample,
}

impl Controllers {
    pub fn new(clock: Clock) -> Self {
        Self { clock, by_name: Mutex::default() }
    }

    /// The number of slots that an adaptive rule has now.
    pub fn limit(&self, rule: &Rule) -> u64 {
        self.with(rule, |controller| controller.limit())
    }

    /// For a request that makes `in_flight` in all. `None` if enough others are being timed.
    pub fn start(self: &Arc<Self>, rule: &Arc<Rule>, route: &str, in_flight: u64) -> Option<Stopwatch> {
        let (started, route) = (self.clock.now(), FixedState::default().hash_one(route));
        let send = |controller: &mut Controller| controller.send(route, in_flight, self.clock.date(started));
        let round = self.with(rule, send)?;
        let (controllers, rule) = (self.clone(), rule.clone());
        Some(Stopwatch { controllers, rule, round, route, started, sample: Sample::Void })
    }

    fn with<T>(&self, rule: &Rule, use_it: impl FnOnce(&mut Controller) -> T) -> T {
        let (min, max) = (rule.policy().adaptive_min.unwrap_or(rule.capacity), rule.capacity);
        let mut by_name = self.by_name.lock();
        let controller = match by_name.get_mut(&rule.state_name) {
            Some(known) => known,
            None => by_name.entry(rule.state_name.clone()).or_insert(Controller::new(min, max)),
        };
        controller.set_bounds(min, max);
        use_it(controller)
    }
}

impl Stopwatch {
    /// The upstream has answered, after waiting `upload_wait` for the client.
    pub fn answered(mut self, upload_wait: Duration) {
        self.sample = Sample::Took(self.controllers.clock.now() - self.started - micros(upload_wait));
    }

    pub fn failed(mut self) {
        self.sample = Sample::Failed;
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        // Replicas drain together by the date, which they share.
        let now = self.controllers.clock.date(self.controllers.clock.now());
        self.controllers
            .with(&self.rule, |controller| controller.end(self.round, self.route, self.sample, now));
    }
}
