//! The limits that stand for nginx's zones.
//!
//! A zone has one count, however its locations differ in what they allow. So their bursts become plans
//! of one limit, which share what was used. Locations that also queue or refuse differently need limits
//! of their own, and then one more over all of them keeps their sum to what the zone allowed.

use indexmap::IndexMap;
use serde_yaml::Value;

use crate::import::yaml::{self, Definitions};

/// One use of a zone by a route.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Charge {
    pub counter: Counter,
    /// The limit's keys for how it queues and refuses.
    pub manner: Vec<(&'static str, Value)>,
    pub at_once: u64,
    pub queued: u64,
}

/// What nginx counts together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Counter {
    pub zone: String,
    pub fixed_text: String,
    /// The limit's keys for whom it counts, and at what rate.
    pub keys: Vec<(&'static str, Value)>,
}

impl Charge {
    /// The keys of the limit that stands for it, without `overrides`.
    pub fn definition(&self) -> Vec<(&'static str, Value)> {
        let algorithm = if self.queued > 0 { "leaky_bucket" } else { "token_bucket" };
        let algorithm = ("algorithm", yaml::optional(self.is_rate().then_some(algorithm)));
        [&self.counter.keys[..], &[algorithm, self.amount()], &self.manner].concat()
    }

    fn amount(&self) -> (&'static str, Value) {
        let key = if self.is_rate() { "burst" } else { "concurrency" };
        (key, yaml::optional((self.at_once > 0).then_some(self.at_once)))
    }

    fn is_rate(&self) -> bool {
        self.counter.keys.iter().any(|(key, _)| *key == "rate")
    }

    fn is_shadow(&self) -> bool {
        self.manner.iter().any(|(key, _)| *key == "shadow")
    }
}

#[derive(Default)]
pub struct Zones {
    pub limits: Definitions,
    /// The names of each route's limits.
    pub by_route: Vec<Vec<String>>,
    /// The routes that a plan names.
    pub named_routes: Vec<usize>,
}

type Uses<'c> = Vec<(usize, &'c Charge)>;

impl Zones {
    /// `routes` are the name that each can be given, and its charges.
    pub fn new(routes: &[(String, &[Charge])]) -> Self {
        let mut counters: IndexMap<&Counter, IndexMap<_, Uses>> = IndexMap::new();
        for (route, (_, charges)) in routes.iter().enumerate() {
            for charge in *charges {
                let manners = counters.entry(&charge.counter).or_default();
                manners.entry(&charge.manner).or_default().push((route, charge));
            }
        }
        let mut zones = Self { by_route: vec![Vec::new(); routes.len()], ..Self::default() };
        for manners in counters.values_mut() {
            for uses in manners.values_mut() {
                uses.sort_by_key(|(_, charge)| charge.at_once);
                let plans = zones.plans(uses, routes);
                zones.define("", uses[0].1, plans, uses);
            }
            let enforced = manners.values().filter(|uses| !uses[0].1.is_shadow());
            let all: Uses = enforced.clone().flatten().copied().collect();
            let widest =
                all.iter().map(|(_, charge)| *charge).max_by_key(|charge| charge.at_once + charge.queued);
            if let Some(widest) = widest.filter(|_| enforced.count() > 1) {
                let manner = widest.manner.iter().filter(|(key, _)| *key != "max_wait").cloned().collect();
                let sum =
                    Charge { manner, at_once: widest.at_once + widest.queued, queued: 0, ..widest.clone() };
                zones.define("-all", &sum, Vec::new(), &all);
            }
        }
        zones
    }

    /// The smallest amount is the limit's own, which is also what a respelled path gets.
    fn plans(&mut self, uses: &Uses, routes: &[(String, &[Charge])]) -> Vec<Value> {
        let larger = uses.chunk_by(|a, b| a.1.at_once == b.1.at_once).skip(1);
        let plan = |same: &[(usize, &Charge)]| {
            self.named_routes.extend(same.iter().map(|(route, _)| route));
            let names = yaml::compact(same.iter().map(|(route, _)| routes[*route].0.as_str()).collect());
            let (key, amount) = same[0].1.amount();
            yaml::map([
                ("name", format!("{key}-{}", same[0].1.at_once).into()),
                ("when", yaml::map([("route", names)])),
                (key, amount),
            ])
        };
        larger.map(plan).collect()
    }

    fn define(&mut self, suffix: &str, charge: &Charge, plans: Vec<Value>, uses: &Uses) {
        let Counter { zone, fixed_text, .. } = &charge.counter;
        let definition = yaml::map(charge.definition().into_iter().chain([("overrides", plans.into())]));
        let name =
            self.limits.name(&format!("{zone}{suffix}"), format!("{zone}{suffix} {fixed_text}"), definition);
        for (route, _) in uses {
            if !self.by_route[*route].contains(&name) {
                self.by_route[*route].push(name.clone());
            }
        }
    }
}
