//! A client's state as it was read for an operator, and the figures that follow from it.

use super::algorithm::{Purpose, State, Terms};
use super::fleet::can_lease;
use super::rule::Rule;
use crate::clock::Micros;
use crate::fingerprint::Fingerprint;

pub struct ClientState {
    pub client: Fingerprint,
    pub(super) state: State,
    /// When it was read, on the state's clock.
    pub(super) now: Micros,
    /// The same moment on the fleet's clock.
    pub(super) date: Micros,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standing {
    /// It can be more than the budget, as after a move to a smaller plan.
    pub used: u64,
    pub remaining: u64,
    /// What was used in the period before this one. It is 0 unless the rule is a calendar.
    pub previous: u64,
    /// Seconds until the whole budget is back.
    pub reset: u64,
    /// Seconds until a request would pass.
    pub retry_after: u64,
    /// On the fleet's clock.
    pub ban_ends: Option<Micros>,
}

impl ClientState {
    pub fn is_banned(&self) -> bool {
        self.state.banned_until > self.now
    }

    /// `rule` is one of those that share this state.
    pub fn standing(mut self, rule: &Rule) -> Standing {
        self.state.advance(rule, self.now);
        let reading = self.state.judge(&Terms::of(rule, Purpose::Look), 1, self.now);
        Standing {
            used: reading.used,
            remaining: reading.remaining,
            previous: self.state.previous(rule, self.now),
            reset: reading.reset_seconds(),
            retry_after: if reading.refuses() { reading.retry_after_seconds() } else { 0 },
            ban_ends: self.is_banned().then(|| self.date + (self.state.banned_until - self.now)),
        }
    }

    /// Whether a replica may hold permits that count as used here, and that the client never will use.
    pub(super) fn may_be_leased(&self, rule: &Rule) -> bool {
        self.state.held > 0 && self.state.held_until > self.now && can_lease(rule) && !self.is_banned()
    }
}
