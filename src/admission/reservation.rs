//! What an admitted request holds while it runs: slots, and charges that depend on its response.

use super::limit::{Claim, CompiledLimit};
use crate::config::Budget;
use crate::limit::{Charges, Limiter, Stopwatch};

/// Dropping it frees its slots, and lets any charge that was not settled stand.
#[derive(Default)]
pub struct Reservation {
    charges: Charges,
    /// The limit of each claim. It is empty, and not allocated, if nothing is held.
    limits: Box<[usize]>,
}

impl Reservation {
    pub(super) fn new(charges: Charges, claims: &[Claim]) -> Self {
        if charges.is_empty() {
            return Self::default();
        }
        Self { charges, limits: claims.iter().map(|claim| claim.limit).collect() }
    }

    /// Lets charges stand that were only reserved.
    pub(super) fn keep(&mut self) {
        self.charges.keep();
    }

    pub(super) fn followed_by(mut self, later: Self) -> Self {
        self.charges.append(later.charges, self.limits.len());
        Self { charges: self.charges, limits: [self.limits, later.limits].concat().into() }
    }

    pub fn holds_slot(&self) -> bool {
        self.charges.holds_slot()
    }

    /// Starts to time the upstream's answer, for the adaptive limits whose slots this holds.
    pub fn time(&self, limiter: &Limiter, route: &str) -> Vec<Stopwatch> {
        limiter.time(&self.charges, route)
    }

    /// For a request that reached no upstream: a paid quota is not spent on our failure. Other limits keep
    /// their charge, as they are what holds back retries.
    pub fn give_back_to_calendars(&mut self, limits: &[CompiledLimit]) {
        let is_calendar =
            |claim: usize| matches!(limits[self.limits[claim]].config.budget, Budget::Calendar { .. });
        self.charges.settle(|claim, _| is_calendar(claim).then_some(0));
    }

    /// Gives back each charge whose limit does not count a response with `status`.
    pub fn settle(&mut self, limits: &[CompiledLimit], status: u16) {
        self.charges.decide(|claim| limits[self.limits[claim]].counts(status));
    }
}
