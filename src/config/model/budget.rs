//! What a client may spend, and the algorithm that counts it.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use jiff::tz::TimeZone;
use strum::{EnumDiscriminants, EnumIter, IntoStaticStr};

use super::span::Span;

/// What one client may spend.
#[derive(Clone, Debug, PartialEq, IntoStaticStr, EnumDiscriminants)]
#[strum(serialize_all = "snake_case")]
#[strum_discriminants(name(Algorithm), derive(EnumIter, IntoStaticStr), strum(serialize_all = "snake_case"))]
#[strum_discriminants(vis(pub(in crate::config)))]
#[strum_discriminants(doc = "A choice of `algorithm`. Concurrency is none, as it has a key of its own.")]
pub enum Budget {
    SlidingWindow(Rate),
    SlidingLog(Rate),
    FixedWindow(Rate),
    TokenBucket {
        rate: Rate,
        burst: u64,
    },
    LeakyBucket {
        rate: Rate,
        burst: u64,
        warmup: Duration,
    },
    Calendar {
        permits: u64,
        period: Period,
        timezone: TimeZone,
    },
    #[strum_discriminants(strum(disabled))]
    Concurrency(u64),
}

impl Budget {
    /// The most that one request can cost.
    pub fn capacity(&self) -> u64 {
        match *self {
            Self::SlidingWindow(rate) | Self::SlidingLog(rate) | Self::FixedWindow(rate) => rate.permits,
            Self::TokenBucket { burst, .. } | Self::LeakyBucket { burst, .. } => burst,
            Self::Calendar { permits, .. } | Self::Concurrency(permits) => permits,
        }
    }

    pub fn is_bucket(&self) -> bool {
        matches!(self, Self::TokenBucket { .. } | Self::LeakyBucket { .. })
    }

    /// Whether it can count what requests use. The complaint completes "`measure` ...".
    pub fn check_measurable(&self) -> Result<(), &'static str> {
        match self {
            Self::Concurrency(_) => Err("needs a `rate`; a concurrency limit counts requests in flight"),
            Self::SlidingLog(_) => {
                Err("does not go with sliding_log, which stores each permit; use sliding_window")
            }
            Self::LeakyBucket { warmup, .. } if !warmup.is_zero() => {
                Err("does not go with `warmup`; remove one")
            }
            _ => Ok(()),
        }
    }

    /// The span that its number is for, with 30 days to a month. Zero for concurrency.
    pub fn window(&self) -> Duration {
        match self {
            Self::Calendar { period, .. } => Duration::from_hours(match period {
                Period::Hour => 1,
                Period::Day => 24,
                Period::Week => 7 * 24,
                Period::Month => 30 * 24,
            }),
            _ => self.rate().map_or(Duration::ZERO, |rate| rate.window),
        }
    }

    /// `None` for a budget with no window of a fixed length.
    pub fn rate(&self) -> Option<Rate> {
        match *self {
            Self::SlidingWindow(rate)
            | Self::SlidingLog(rate)
            | Self::FixedWindow(rate)
            | Self::TokenBucket { rate, .. }
            | Self::LeakyBucket { rate, .. } => Some(rate),
            Self::Calendar { .. } | Self::Concurrency(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// Zero refuses everything.
    pub permits: u64,
    /// A whole number of milliseconds, at least one.
    pub window: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Period {
    Hour,
    Day,
    /// From Monday.
    Week,
    Month,
}

impl Display for Rate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let window = Span(self.window).to_string();
        let bare_unit = window.strip_prefix('1').filter(|unit| unit.starts_with(char::is_alphabetic));
        write!(f, "{}/{}", self.permits, bare_unit.unwrap_or(&window))
    }
}

impl Display for Budget {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let algorithm: &str = self.into();
        match self {
            Self::SlidingWindow(rate) | Self::SlidingLog(rate) | Self::FixedWindow(rate) => {
                write!(f, "{rate} {algorithm}")
            }
            Self::TokenBucket { rate, burst } | Self::LeakyBucket { rate, burst, .. } => {
                write!(f, "{rate} {algorithm}, burst {burst}")
            }
            Self::Calendar { permits, period, timezone } => {
                write!(f, "{permits}/{period} {algorithm}, {}", timezone.iana_name().unwrap_or("UTC"))
            }
            Self::Concurrency(slots) => write!(f, "{slots} in flight"),
        }
    }
}
