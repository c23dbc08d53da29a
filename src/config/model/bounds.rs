//! The bounds within which the stores count exactly. They apply to the file and the library alike.

use super::budget::{Budget, Rate};
use super::span::{MAX_SPAN, Span};

/// The largest rate, burst, concurrency or cost. Counts are stored in 40 bits.
pub const MAX_PERMITS: u64 = 1_000_000_000_000;
/// A `sliding_log` stores each permit, so its N is bounded.
const MAX_LOG_PERMITS: u64 = 100_000_000;
/// A `sliding_log` writes each permit of a request's cost, so that is bounded too.
pub const MAX_LOG_COST: u64 = 1_000;
pub const MAX_LIMITS_PER_ROUTE: usize = 32;
/// The most connections, local keys, or requests for a breaker to count.
pub const MAX_COUNT: u64 = 1_000_000_000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum OutOfBounds {
    #[error("a rate, a burst or a concurrency is at most {MAX_PERMITS}")]
    Permits,
    #[error("a sliding_log holds at most {MAX_LOG_PERMITS} permits; use sliding_window")]
    LogPermits,
    #[error("a window is a whole number of milliseconds, from 1ms to {}", Span(MAX_SPAN))]
    Window,
    #[error("a burst is at least 1; to refuse everything, set a rate of 0")]
    NoBurst,
    #[error("a warm-up is at most {}", Span(MAX_SPAN))]
    Warmup,
    #[error("the burst would take over {} to refill at {}; lower it or raise the rate", Span(MAX_SPAN), .0)]
    Refill(Rate),
}

impl Budget {
    pub(crate) fn check_bounds(&self) -> Result<(), OutOfBounds> {
        if self.capacity() > MAX_PERMITS {
            return Err(OutOfBounds::Permits);
        }
        let Some(rate) = self.rate() else { return Ok(()) };
        rate.check_bounds()?;
        match *self {
            Self::SlidingLog(_) if rate.permits > MAX_LOG_PERMITS => Err(OutOfBounds::LogPermits),
            Self::LeakyBucket { warmup, .. } if warmup > MAX_SPAN => Err(OutOfBounds::Warmup),
            _ if self.capacity() == 0 && rate.permits > 0 => Err(OutOfBounds::NoBurst),
            _ if rate.millis_to_refill(self.capacity()) > MAX_SPAN.as_millis() => {
                Err(OutOfBounds::Refill(rate))
            }
            _ => Ok(()),
        }
    }
}

impl Rate {
    fn check_bounds(self) -> Result<(), OutOfBounds> {
        let is_whole_millis = self.window.subsec_nanos().is_multiple_of(1_000_000);
        if self.permits > MAX_PERMITS {
            Err(OutOfBounds::Permits)
        } else if self.window.is_zero() || self.window > MAX_SPAN || !is_whole_millis {
            Err(OutOfBounds::Window)
        } else {
            Ok(())
        }
    }

    fn millis_to_refill(self, permits: u64) -> u128 {
        (u128::from(permits) * self.window.as_millis()).div_ceil(self.permits.max(1).into())
    }
}
