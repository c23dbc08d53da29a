//! What an admitted request holds while it runs: slots, and charges that depend on its response.

use super::limit::{Claim, CompiledLimit};
use crate::config::{Budget, Charging};
use crate::limit::{Charges, Limiter, Reading, Stopwatch};

/// Dropping it frees its slots, and lets any charge that was not settled stand.
#[derive(Default)]
pub struct Reservation {
    charges: Charges,
    /// Each claim, unless its limit had no room. It is empty, and not allocated, if none has more to charge.
    claims: Box<[Option<Claim>]>,
}

impl Reservation {
    pub(super) fn new(
        charges: Charges,
        claims: &[Claim],
        readings: &[Reading],
        limits: &[CompiledLimit],
    ) -> Self {
        if charges.is_empty() && !claims.iter().any(|claim| limits[claim.limit].counts_bytes) {
            return Self::default();
        }
        let charged =
            claims.iter().zip(readings).map(|(&claim, reading)| reading.has_room().then_some(claim));
        Self { charges, claims: charged.collect() }
    }

    /// Among them is each claim on a limit with a `measure`.
    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        self.claims.iter().flatten().copied()
    }

    /// Lets charges stand that were only reserved.
    pub(super) fn keep(&mut self) {
        self.charges.keep();
    }

    pub(super) fn followed_by(mut self, later: Self) -> Self {
        self.charges.append(later.charges, self.claims.len());
        Self { charges: self.charges, claims: [self.claims, later.claims].concat().into() }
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
        let is_calendar = |claim: Claim| matches!(limits[claim.limit].config.budget, Budget::Calendar { .. });
        self.charges.settle(|claim, _| is_calendar(self.claims[claim]?).then_some(0));
    }

    /// Gives back each charge whose limit does not count a response with `status`. Any other stands,
    /// or stays open if it is reserved for a measure.
    pub fn settle(&mut self, limits: &[CompiledLimit], status: u16) {
        self.charges.settle(|claim, cost| match &limits[self.claims[claim]?.limit] {
            limit if !limit.counts(status) => Some(0),
            limit => (limit.config.policy.charging != Charging::Reserved).then_some(cost),
        });
    }

    /// Whether a charge on `limit` has yet to be settled.
    pub fn is_open(&self, limit: usize) -> bool {
        self.charges.open_indices().any(|claim| self.claims[claim].is_some_and(|claim| claim.limit == limit))
    }

    /// Settles what is reserved on one limit.
    pub fn settle_at(&mut self, limit: usize, amount: u64) {
        self.charges.settle(|claim, _| (self.claims[claim]?.limit == limit).then_some(amount));
    }
}
