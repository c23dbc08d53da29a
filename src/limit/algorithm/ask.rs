//! The one thing that is asked of a state: take this many, on these terms.

use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::limit::rule::{Rule, Shape};

/// The longest that a replica spends from one lease.
pub const LEASE_LIFE: Micros = 500 * MILLISECOND;
/// How long a lease, or a charge that waits on another store's answer, counts as held.
const SHORT_HOLD: Micros = SECOND;
/// How long a charge can wait for its response status. It outlasts the default upstream timeout.
const UNDECIDED_HOLD: Micros = 120 * SECOND;

#[derive(Clone, Copy, Debug)]
pub struct Ask<'a> {
    pub rule: &'a Rule,
    pub cost: u64,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// For a request that no other store can still refuse.
    Spend,
    /// For a request that another store may yet refuse.
    Reserve,
    /// For requests to come.
    Lease,
    /// For an operator: starts no ban.
    Look,
}

impl Ask<'_> {
    /// Leases only ever come out of the first half of a budget, so they starve no other replica.
    pub fn capacity(self) -> u64 {
        match self.purpose {
            Purpose::Lease => self.rule.capacity / 2,
            _ => self.rule.capacity,
        }
    }

    pub fn max_wait(self) -> Micros {
        match self.purpose {
            Purpose::Lease => 0,
            _ => self.rule.max_wait,
        }
    }

    pub fn ban(self) -> Micros {
        match self.purpose {
            Purpose::Spend | Purpose::Reserve => self.rule.ban,
            Purpose::Lease | Purpose::Look => 0,
        }
    }

    /// How long the charge may still come back. Slots and turns have their own ways back.
    pub fn hold(self) -> Micros {
        match self.purpose {
            Purpose::Lease => SHORT_HOLD,
            _ if self.rule.shape == Shape::Slots || self.rule.gives_turns() => 0,
            _ if self.rule.policy().refundable => UNDECIDED_HOLD,
            Purpose::Reserve => SHORT_HOLD,
            Purpose::Spend | Purpose::Look => 0,
        }
    }

    /// A sliding window dates a lease ahead, so that the next can be fetched before this one ends.
    pub fn lead(self) -> Micros {
        match (self.purpose, self.rule.shape) {
            (Purpose::Lease, Shape::Slices) => self.rule.slice().min(LEASE_LIFE),
            _ => 0,
        }
    }
}
