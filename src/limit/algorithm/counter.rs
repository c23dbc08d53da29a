//! A count that ends all at once: a fixed window, a calendar period, or slots in flight.

use crate::clock::Micros;

/// The end of a count of slots, with room to add to it.
pub const NEVER: Micros = Micros::MAX / 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counter {
    pub used: u64,
    pub ends: Micros,
}

impl Counter {
    pub fn slots(used: u64) -> Self {
        Self { used, ends: NEVER }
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
