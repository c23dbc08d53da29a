//! What the limiter answers.

use smallvec::SmallVec;

use super::charge::Charges;
use super::reading::Reading;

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
    /// Redis is away, and a rule says to deny.
    Unavailable,
    /// Checks arrive faster than Redis answers them, and this one was left out. Nobody is charged.
    Busy,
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
