//! Charging what an admitted request uses while it runs, such as the bytes of its bodies.
//!
//! A window only counts them, so that it can refuse the next request. A bucket also holds them to its
//! rate. Neither waits for Redis to answer for each piece: see `fleet/reports.rs`.

use std::sync::Arc;

use tokio::time::sleep;

use super::attempt::Places;
use super::lines::Lines;
use super::pace::Grant;
use super::rule::{Claim, OwnedClaim};
use crate::clock::duration;

/// One client's use of one rule.
#[derive(Clone)]
pub struct Flow {
    places: Arc<Places>,
    /// Where a client's streams take turns.
    lines: Arc<Lines>,
    claim: OwnedClaim,
}

impl Flow {
    pub(super) fn new(places: Arc<Places>, lines: Arc<Lines>, claim: Claim<'_>) -> Self {
        Self { places, lines, claim: claim.to_owned() }
    }

    /// Whether what flows has to be [taken](Self::take) first. Otherwise it is just [added](Self::add).
    pub fn is_paced(&self) -> bool {
        self.claim.rule.paces() && !self.claim.rule.policy().shadow
    }

    /// Charges `amount`, whatever is left.
    pub fn add(&self, amount: u64) {
        let claim = Claim { cost: amount, ..self.claim.borrow() };
        match self.places.fleet_for(claim.rule) {
            Some(fleet) => fleet.add(claim),
            None => self.places.memory.add(claim),
        }
    }

    /// Charges from 1 to `wanted` permits and returns how many, unless that means waiting.
    pub fn try_take(&self, wanted: u64) -> Option<u64> {
        match (!self.lines.has_line(self.claim.borrow().state_id())).then(|| self.grant(wanted))? {
            Grant::Now(amount) => Some(amount),
            Grant::After(_) => None,
        }
    }

    /// The same, once the client's earlier streams have had their turn and the bucket has room.
    ///
    /// # Cancel safety
    /// Dropping the future charges nothing. One that is kept but not polled holds up the client's others.
    pub async fn take(self, wanted: u64) -> u64 {
        let in_line = self.lines.join(self.claim.borrow().state_id(), None, None);
        in_line.reach_front().await;
        loop {
            match self.grant(wanted) {
                Grant::Now(amount) => return amount,
                Grant::After(wait) => sleep(duration(wait)).await,
            }
        }
    }

    fn grant(&self, wanted: u64) -> Grant {
        let claim = Claim { cost: wanted, ..self.claim.borrow() };
        match self.places.fleet_for(claim.rule) {
            Some(fleet) => fleet.grant(claim),
            None => self.places.memory.grant(claim),
        }
    }
}
