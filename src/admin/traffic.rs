//! What happened to requests over some span: in all, by route and by limit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::telemetry::{Metrics, Outcome};

/// How many routes, and how many limits, a sample names. The rest count only in its total.
const MAX_NAMES: usize = 32;

/// A request is admitted or refused. The other counts say more about some of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub admitted: u64,
    pub refused: u64,
    pub delayed: u64,
    pub shadow_refused: u64,
    pub upstream_429: u64,
    pub errors: u64,
    pub fallbacks: u64,
}

/// [`Counts`] as a bare array, which keeps notes in Redis short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally([u64; 7]);

impl From<Counts> for Tally {
    fn from(counts: Counts) -> Self {
        let Counts { admitted, refused, delayed, shadow_refused, upstream_429, errors, fallbacks } = counts;
        Self([admitted, refused, delayed, shadow_refused, upstream_429, errors, fallbacks])
    }
}

impl Tally {
    pub fn counts(self) -> Counts {
        let [admitted, refused, delayed, shadow_refused, upstream_429, errors, fallbacks] = self.0;
        Counts { admitted, refused, delayed, shadow_refused, upstream_429, errors, fallbacks }
    }

    pub fn requests(self) -> u64 {
        self.counts().admitted.saturating_add(self.counts().refused)
    }

    pub fn add(&mut self, other: Self) {
        self.0 = std::array::from_fn(|at| self.0[at].saturating_add(other.0[at]));
    }

    fn since(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].saturating_sub(earlier.0[at])))
    }

    /// A sort key that puts the most refusals first.
    pub fn urgency(self) -> impl Ord {
        let counts = self.counts();
        Reverse((counts.refused, counts.shadow_refused, counts.admitted))
    }
}

pub type ByName = BTreeMap<String, Tally>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub total: Tally,
    pub routes: ByName,
    pub limits: ByName,
}

impl Traffic {
    /// Everything since the process started.
    pub fn so_far(metrics: &Metrics) -> Self {
        let mut traffic = Self::default();
        for row in metrics.requests() {
            let when = |it_was: bool| if it_was { row.count } else { 0 };
            let counts = Counts {
                admitted: when(row.outcome != Outcome::Limited),
                refused: when(row.outcome == Outcome::Limited),
                upstream_429: when(row.outcome == Outcome::Forwarded && row.status == 429),
                errors: when(row.outcome == Outcome::Error),
                ..Counts::default()
            };
            traffic.add_route(&row.route, counts);
        }
        for row in metrics.routes() {
            let counts =
                Counts { delayed: row.delayed, shadow_refused: row.shadow_refused, ..Counts::default() };
            traffic.add_route(&row.route, counts);
        }
        for row in metrics.limits() {
            let counts = Counts {
                admitted: row.allowed + row.delayed + row.shadow_refused,
                refused: row.refused,
                delayed: row.delayed,
                shadow_refused: row.shadow_refused,
                fallbacks: row.fallbacks,
                ..Counts::default()
            };
            add_to(&mut traffic.limits, &row.limit, counts.into());
            // Routes do not count fallbacks, so the total takes them from the limits.
            traffic.total.add(Counts { fallbacks: row.fallbacks, ..Counts::default() }.into());
        }
        traffic
    }

    fn add_route(&mut self, name: &str, counts: Counts) {
        self.total.add(counts.into());
        add_to(&mut self.routes, name, counts.into());
    }

    /// What has been added since `earlier`, in bounded size.
    pub fn since(&self, earlier: &Self) -> Self {
        let changes = |now: &ByName, then: &ByName| {
            let before = |name| then.get(name).copied().unwrap_or_default();
            let changes = now.iter().map(|(name, tally)| (name, tally.since(before(name))));
            most_urgent(changes.filter(|(_, change)| *change != Tally::default()))
        };
        Self {
            total: self.total.since(earlier.total),
            routes: changes(&self.routes, &earlier.routes),
            limits: changes(&self.limits, &earlier.limits),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.total.add(other.total);
        for (name, tally) in &other.routes {
            add_to(&mut self.routes, name, *tally);
        }
        for (name, tally) in &other.limits {
            add_to(&mut self.limits, name, *tally);
        }
    }
}

fn add_to(tallies: &mut ByName, name: &str, more: Tally) {
    match tallies.get_mut(name) {
        Some(tally) => tally.add(more),
        None => drop(tallies.insert(name.into(), more)),
    }
}

fn most_urgent<'a>(tallies: impl Iterator<Item = (&'a String, Tally)>) -> ByName {
    let mut tallies: Vec<_> = tallies.collect();
    tallies.sort_by_key(|(_, tally)| tally.urgency());
    let kept = tallies.into_iter().take(MAX_NAMES);
    kept.map(|(name, tally)| (name.clone(), tally)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_429s_are_told_from_an_upstreams() {
        let metrics = Metrics::default();
        let route = metrics.meter().route("api");
        route.count(429, Outcome::Limited);
        let earlier = Traffic::so_far(&metrics);
        route.count(429, Outcome::Limited);
        route.count(429, Outcome::Forwarded);
        route.count(200, Outcome::Forwarded);

        let change = Traffic::so_far(&metrics).since(&earlier).routes["api"].counts();
        assert_eq!((change.admitted, change.refused, change.upstream_429), (2, 1, 1));
    }

    #[test]
    fn a_sample_of_many_routes_keeps_the_refusing_one_and_the_whole_total() {
        let mut traffic = Traffic::default();
        for n in 0..1000 {
            traffic.add_route(&n.to_string(), Counts { admitted: 9, ..Counts::default() });
        }
        traffic.add_route("login", Counts { refused: 1, ..Counts::default() });

        let sample = traffic.since(&Traffic::default());
        assert_eq!(sample.routes.len(), MAX_NAMES);
        assert!(sample.routes.contains_key("login"));
        assert_eq!(sample.total.counts().admitted, 9000);
    }
}
