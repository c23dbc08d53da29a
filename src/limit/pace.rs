//! How much of a stream may pass now, if a bucket is to hold it to its rate.
//!
//! A stream passes in slices, each of which is charged as it goes. One may go whenever the bucket is
//! not empty, and what it takes beyond that is a debt which the next waits out.

use super::rule::Rule;
use crate::clock::{MILLISECOND, Micros, SECOND};

/// A slice is what refills in this time.
const SLICE: Micros = 20 * MILLISECOND;
/// A bucket holds at least what refills in this time, so that a late timer or report loses no rate.
pub const LEAST_BURST: Micros = 100 * MILLISECOND;

pub enum Grant {
    Now(u64),
    /// Ask again after this long.
    After(Micros),
}

/// With `used` permits in use, as far as is known. That knowledge may be `lag` old.
pub fn grant(rule: &Rule, used: u64, wanted: u64, lag: Micros) -> Grant {
    let burst = rule.capacity.max(rule.refill_in(LEAST_BURST + lag));
    match used.checked_sub(burst) {
        None => Grant::Now(wanted.min((burst - used).max(rule.refill_in(SLICE)))),
        Some(debt) => {
            let wait = (debt + 1) as f64 * rule.window as f64 / rule.refill as f64;
            // An operator's reset may end the wait sooner.
            Grant::After((wait as Micros).clamp(MILLISECOND, SECOND))
        }
    }
}
