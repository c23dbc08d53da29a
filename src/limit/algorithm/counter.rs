//! A count that ends all at once: a fixed window, a calendar period, or slots in flight.

use crate::clock::Micros;

/// The end of a count of slots, with room to add to it.
pub const NEVER: Micros = Micros::MAX / 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counter {
    pub used: u64,
    pub ends: Micros,
    /// Only a calendar has one.
    pub last_period: Total,
}

/// What was used in the last period that had any use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Total {
    pub used: u64,
    pub ended: Micros,
}

impl Counter {
    pub fn slots(used: u64) -> Self {
        Self { used, ends: NEVER, ..Self::default() }
    }

    /// Keeps the total of a period that is over. Call it before [`expire`](Self::expire).
    pub(super) fn close_period(&mut self, now: Micros) {
        if self.ends <= now && self.used > 0 {
            self.last_period = Total { used: self.used, ended: self.ends };
        }
    }

    /// Returns what is still in use.
    pub(super) fn expire(&mut self, now: Micros) -> u64 {
        if self.ends <= now {
            self.used = 0;
        }
        self.used
    }

    /// Only the first charge sets the end, which is returned.
    pub(super) fn add(&mut self, permits: u64, ends: Micros) -> Micros {
        if self.used == 0 {
            self.ends = ends;
        }
        self.used += permits;
        self.ends
    }
}
