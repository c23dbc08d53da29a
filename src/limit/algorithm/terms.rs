//! The terms on which permits are taken. They follow from the rule and from what the permits are for.

use crate::clock::{MILLISECOND, Micros, SECOND, micros};
use crate::config::{Charging, MAX_SPAN};
use crate::limit::rule::{Rule, Shape};

/// The longest that a replica spends from one lease.
pub const LEASE_LIFE: Micros = 500 * MILLISECOND;
/// How long a lease, or a charge that waits on another limit's answer, counts as held.
pub const SHORT_HOLD: Micros = SECOND;
/// How long a charge can wait for its response. It outlasts the default upstream timeout.
const RESPONSE_HOLD: Micros = 120 * SECOND;
/// How long a reservation can wait for the end of a stream. After that it can still be settled.
const STREAM_HOLD: Micros = 15 * 60 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// For a request that nothing else can still refuse.
    Spend,
    /// For a request that another limit may yet refuse.
    Reserve,
    /// The same, for a request that found no seat in the queue and so cannot wait for a turn.
    ReserveNow,
    /// For requests to come.
    Lease,
    /// Only to learn the state, which starts no ban.
    Look,
}

#[derive(Clone, Copy, Debug)]
pub struct Terms<'a> {
    pub rule: &'a Rule,
    pub capacity: u64,
    pub max_wait: Micros,
    pub ban: Micros,
    /// How long the charge counts as one that may come back. Zero if it is final.
    pub hold: Micros,
    /// How far ahead the charge is dated.
    pub lead: Micros,
}

pub enum Fit {
    After(Micros),
    /// Only charges that may come back are in the way.
    Perhaps,
    NotFor(Micros),
}

impl<'a> Terms<'a> {
    #[inline]
    pub fn of(rule: &'a Rule, purpose: Purpose) -> Self {
        let hold = |otherwise| match rule.policy().refundable {
            _ if rule.policy().charging == Charging::Reserved => STREAM_HOLD,
            // A slot always comes back, and a turn only if it is still the last.
            _ if rule.shape == Shape::Slots || rule.gives_turns() => 0,
            true => RESPONSE_HOLD,
            false => otherwise,
        };
        let Rule { capacity, max_wait, ban, .. } = *rule;
        let max_wait = if rule.paces() { micros(MAX_SPAN) } else { max_wait };
        let spend = Self { rule, capacity, max_wait, ban, hold: hold(0), lead: 0 };
        match purpose {
            Purpose::Spend => spend,
            // A full queue is not this client's fault.
            Purpose::ReserveNow if rule.gives_turns() => Self { max_wait: 0, ban: 0, ..spend },
            Purpose::Reserve | Purpose::ReserveNow => Self { hold: hold(SHORT_HOLD), ..spend },
            Purpose::Look => Self { ban: 0, ..spend },
            // Leases come only out of the first half of a budget, so they starve no other replica. A
            // sliding window dates one ahead, so that the next can be fetched before this one ends.
            Purpose::Lease => {
                let lead = if rule.shape == Shape::Slices { rule.slice().min(LEASE_LIFE) } else { 0 };
                Self { rule, capacity: capacity / 2, max_wait: 0, ban: 0, hold: SHORT_HOLD, lead }
            }
        }
    }
}
