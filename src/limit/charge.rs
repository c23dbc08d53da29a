//! Permits that a request has taken, from the moment they are reserved until they are settled.
//!
//! A request can end in many ways: another limit refuses it, its client leaves, its reply from Redis
//! comes too late. So a charge is a drop guard, and dropping it is the only way that it ends. That makes
//! it end exactly once, at the place that took it.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::algorithm::Receipt;
use super::lines::Holder;
use super::reading::Reading;
use super::rule::{Claim, OwnedClaim, Shape};

/// Where permits come from: memory, a lease, Redis, or the count that is kept while Redis is away.
pub trait Place: Send + Sync {
    /// Ends a charge of `claim.cost` at `amount`, which may be less or more.
    fn settle(&self, claim: Claim<'_>, receipt: Receipt, ticket: Ticket, amount: u64);

    /// If this place is soon gone, where a charge that is kept open goes back to, and with which receipt.
    fn successor(&self) -> Option<(Arc<dyn Place>, Receipt)> {
        None
    }
}

/// Names a charge in one of Redis's sorted sets. It is unique in the fleet, and exact as a double.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

/// Dropping a charge settles it: at nothing until it is [kept](Self::keep), and then at its cost.
/// A slot always goes back.
pub struct Charge {
    place: Arc<dyn Place>,
    claim: OwnedClaim,
    receipt: Receipt,
    ticket: Ticket,
    amount: u64,
    /// Set on a slot that others may wait for. It is dropped once the slot is free.
    pub(super) holder: Option<Box<Holder>>,
}

/// What a place answers: for each claim a reading, and a charge unless there is nothing to settle.
pub type Taken = SmallVec<[(Reading, Option<Charge>); 1]>;

/// An admitted request's open charges. Dropping this frees its slots, and the rest stand at their cost.
#[derive(Default)]
pub struct Charges(Option<Box<Open>>);

/// Each charge with its claim's index. It is behind a thin pointer, since [`Charges`] rides on every
/// response body and is nearly always empty.
struct Open(Vec<(usize, Charge)>);

impl Charge {
    pub fn new(place: Arc<dyn Place>, claim: OwnedClaim, receipt: Receipt, ticket: Ticket) -> Self {
        Self { place, claim, receipt, ticket, amount: 0, holder: None }
    }

    pub fn claim(&self) -> Claim<'_> {
        self.claim.borrow()
    }

    /// Where a part of this charge that has been spent goes back to, and with which receipt.
    pub fn for_spent_part(&self) -> (Arc<dyn Place>, Receipt) {
        (self.place.clone(), Receipt { held: 0, ..self.receipt })
    }

    pub fn keep(&mut self) {
        self.amount = self.claim.cost;
    }

    pub fn settle(mut self, amount: u64) {
        self.amount = amount.min(self.claim.rule.most_charged());
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let claim = self.claim.borrow();
        let amount = if claim.rule.shape == Shape::Slots { 0 } else { self.amount };
        self.place.settle(claim, self.receipt, self.ticket, amount);
    }
}

/// Keeps every charge, and leaves only those that stay open until their request ends.
pub(super) fn keep(charges: &mut Vec<(usize, Charge)>) {
    charges.retain_mut(|(_, charge)| {
        charge.keep();
        let stays_open = charge.claim.rule.stays_open();
        if stays_open && let Some(successor) = charge.place.successor() {
            (charge.place, charge.receipt) = successor;
        }
        stays_open
    });
}

impl Charges {
    pub(super) fn new(charges: Vec<(usize, Charge)>) -> Self {
        Self((!charges.is_empty()).then(|| Box::new(Open(charges))))
    }

    /// Lets charges stand that were only [reserved](super::Limiter::queue_for).
    pub fn keep(&mut self) {
        let mut charges = self.take();
        keep(&mut charges);
        *self = Self::new(charges);
    }

    /// Adds the charges of claims that came after `claims_before` others.
    pub fn append(&mut self, mut later: Self, claims_before: usize) {
        let mut charges = self.take();
        charges.extend(later.take().into_iter().map(|(index, charge)| (claims_before + index, charge)));
        *self = Self::new(charges);
    }

    fn take(&mut self) -> Vec<(usize, Charge)> {
        self.0.take().map_or_else(Vec::new, |open| open.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        self.0.iter().flat_map(|open| &open.0).map(|(_, charge)| charge.claim())
    }

    /// The index of each claim whose charge is open.
    pub fn open_indices(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|open| &open.0).map(|(index, _)| *index)
    }

    /// Whether one of these is a concurrency slot.
    pub fn holds_slot(&self) -> bool {
        self.claims().any(|claim| claim.rule.shape == Shape::Slots)
    }

    /// Settles each charge for which `amount_of`, given its claim's index and cost, names an amount.
    /// What it did not use comes back, and what it used beyond its cost is a debt. Slots stay taken.
    pub fn settle(&mut self, mut amount_of: impl FnMut(usize, u64) -> Option<u64>) {
        if self.is_empty() {
            return;
        }
        let still_open = self.take().into_iter().filter_map(|(index, charge)| {
            let is_slot = charge.claim.rule.shape == Shape::Slots;
            let Some(amount) = (!is_slot).then(|| amount_of(index, charge.claim.cost)).flatten() else {
                return Some((index, charge));
            };
            charge.settle(amount);
            None
        });
        *self = Self::new(still_open.collect());
    }
}

impl fmt::Debug for Charges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Charges({} open)", self.0.as_ref().map_or(0, |open| open.0.len()))
    }
}
