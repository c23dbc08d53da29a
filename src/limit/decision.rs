//! What the limiter answers.

use smallvec::SmallVec;

use super::Charges;
use crate::clock::{Micros, SECOND};

#[derive(Debug)]
pub struct Decision {
    pub outcome: Outcome,
    /// One for each claim, in order.
    pub readings: SmallVec<[Reading; 2]>,
    pub charges: Charges,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Admitted,
    Refused,
    /// Redis did not answer, and a rule says to deny.
    Unavailable,
    /// Checks arrive faster than Redis answers them, and this one was left out. Nobody is charged.
    Busy,
}

/// One rule's view of a request. If another rule refused it, this one was not charged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub verdict: Verdict,
    pub remaining: u64,
    /// Until the whole budget is back.
    pub reset: Micros,
    /// Until a refused request would pass, or how long a delayed one is held.
    pub wait: Micros,
    pub banned: bool,
    /// Redis did not answer, so `on_store_failure` decided.
    pub fell_back: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Allowed,
    Delayed,
    Refused,
    ShadowRefused,
}

impl Decision {
    pub(super) fn of_one(reading: Reading) -> Self {
        let outcome = if reading.refuses() { Outcome::Refused } else { Outcome::Admitted };
        Self { outcome, readings: SmallVec::from_buf_and_len([reading; 2], 1), charges: Charges::default() }
    }

    /// The longest wait among the rules that refused, and at least 1.
    pub fn retry_after_seconds(&self) -> u64 {
        let refusals = self.readings.iter().filter(|reading| reading.refuses());
        refusals.map(Reading::retry_after_seconds).max().unwrap_or(1)
    }
}

impl Reading {
    pub fn reset_seconds(&self) -> u64 {
        whole_seconds(self.reset)
    }

    pub fn retry_after_seconds(&self) -> u64 {
        whole_seconds(self.wait).max(1)
    }

    /// Whether this rule stops the request, which a shadow never does.
    pub fn refuses(&self) -> bool {
        self.verdict == Verdict::Refused
    }

    pub(super) fn has_room(&self) -> bool {
        matches!(self.verdict, Verdict::Allowed | Verdict::Delayed)
    }
}

fn whole_seconds(span: Micros) -> u64 {
    span.max(0).unsigned_abs().div_ceil(SECOND.unsigned_abs())
}
