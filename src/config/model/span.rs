//! Lengths of time: their units, their bounds and how they are printed.

use std::fmt;
use std::time::Duration;

/// The longest window, ban, wait, warm-up or time for a bucket to refill. It keeps every moment
/// exact in the doubles that Redis scripts count with.
pub const MAX_SPAN: Duration = Duration::from_secs(10 * 366 * 86_400);
const MIN_SPAN: Duration = Duration::from_millis(1);

pub(crate) const HOUR: u64 = 3_600_000;
pub(crate) const DAY: u64 = 24 * HOUR;

/// Milliseconds and spellings, the first being the one that is printed.
pub(crate) const TIME_UNITS: [(u64, &[&str]); 6] = [
    (7 * DAY, &["w", "wk", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000, &["min", "m", "mins", "minute", "minutes"]),
    (1_000, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms", "msec", "millisecond", "milliseconds"]),
];

/// For a span that cannot be switched off, such as a timeout.
pub(crate) fn check_span(span: Duration) -> Result<(), String> {
    if span < MIN_SPAN {
        Err(format!("is too short; the least is {}", Span(MIN_SPAN)))
    } else if span > MAX_SPAN {
        Err(format!("spans too long; the most is {}", Span(MAX_SPAN)))
    } else {
        Ok(())
    }
}

/// Shows a duration as the file would spell it, in the largest unit that keeps it whole.
#[derive(Clone, Copy, Debug)]
pub struct Span(pub Duration);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        let mut units = TIME_UNITS.iter().map(|(unit, names)| (u128::from(*unit), names[0]));
        match units.find(|(unit, _)| millis > 0 && millis.is_multiple_of(*unit)) {
            Some((unit, name)) => write!(f, "{}{name}", millis / unit),
            None => f.write_str("0s"),
        }
    }
}
