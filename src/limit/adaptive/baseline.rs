//! How an upstream answers when nothing queues in it.

use std::collections::BTreeMap;

use super::round::Round;

/// Each route has a latency of its own, so that a shift towards slow routes is not taken for a queue.
#[derive(Default)]
pub(super) struct Baseline {
    latencies: BTreeMap<u64, f64>,
    pub failure_rate: f64,
    /// How many requests were in flight when it was measured.
    pub load: f64,
    /// The [noise](Round::noise) of that measurement.
    noise: f64,
    /// The mean latency over all routes.
    pub mean: f64,
}

impl Baseline {
    /// No request is late on a route that is not known yet.
    pub fn latency(&self, route: u64) -> f64 {
        self.latencies.get(&route).copied().unwrap_or(f64::INFINITY)
    }

    /// How many times as long as usual the round's requests took.
    pub fn slowdown(&self, round: &Round) -> f64 {
        let (mut took, mut usual) = (0.0, 0.0);
        for (route, seen) in &round.routes {
            if let Some(latency) = self.latencies.get(route) {
                took += seen.sum;
                usual += seen.count * latency;
            }
        }
        if usual > 0.0 { took / usual } else { 1.0 }
    }

    /// The factor by which chance may have moved the round's slowdown.
    pub fn doubt(&self, round: &Round) -> f64 {
        1.0 + 2.0 * round.noise().hypot(self.noise)
    }

    /// A route that first shows under load is taken to be as slowed as the others.
    pub fn add_new_routes(&mut self, round: &Round) {
        if self.latencies.is_empty() {
            self.learn(round, 1.0);
        }
        let slowdown = self.slowdown(round).max(1.0);
        for (&route, seen) in &round.routes {
            self.latencies.entry(route).or_insert(seen.sum / seen.count / slowdown);
        }
    }

    /// Moves `weight` of the way to the round's latencies.
    pub fn learn(&mut self, round: &Round, weight: f64) {
        if round.routes.is_empty() {
            return;
        }
        self.mean += (round.total_latency() / round.answered() - self.mean) * weight;
        self.load += (round.load() - self.load) * weight;
        self.noise = (self.noise * (1.0 - weight)).hypot(round.noise() * weight);
        for (route, seen) in &round.routes {
            if let Some(latency) = self.latencies.get_mut(route) {
                *latency += (seen.sum / seen.count - *latency) * weight;
            }
        }
    }
}
