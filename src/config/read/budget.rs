//! What a limit, or one of its plans, lets a client spend.

use std::time::Duration;

use jiff::tz::TimeZone;

use crate::config::error::Result;
use crate::config::units::{WrittenRate, parse_rate};
use crate::config::yaml::{Fields, Node};
use crate::config::{Budget, MAX_LOG_PERMITS, MAX_PERMITS, MAX_SPAN, Rate, Span};

#[derive(Clone, Copy, PartialEq)]
enum Algorithm {
    SlidingWindow,
    SlidingLog,
    FixedWindow,
    TokenBucket,
    LeakyBucket,
    Calendar,
    Concurrency,
}

const ALGORITHMS: [(&str, Algorithm); 6] = [
    ("sliding_window", Algorithm::SlidingWindow),
    ("sliding_log", Algorithm::SlidingLog),
    ("fixed_window", Algorithm::FixedWindow),
    ("token_bucket", Algorithm::TokenBucket),
    ("leaky_bucket", Algorithm::LeakyBucket),
    ("calendar", Algorithm::Calendar),
];

/// A limit's budget keys. A plan replaces some of the numbers and inherits the rest.
pub struct Terms<'a> {
    limit: Fields<'a>,
    algorithm: Algorithm,
}

impl<'a> Terms<'a> {
    pub fn read(limit: Fields<'a>) -> Result<Self> {
        let amount = limit.one_of(&["rate", "concurrency"])?;
        let algorithm = if amount.key() == "concurrency" {
            limit.forbid(
                &["algorithm", "ban", "count_status"],
                "on a concurrency limit; remove it, or add a rate limit beside this one",
            )?;
            Algorithm::Concurrency
        } else {
            let implied = match amount.parsed(parse_rate)? {
                WrittenRate::Monthly(_) => Algorithm::Calendar,
                WrittenRate::Per(_) => Algorithm::SlidingWindow,
            };
            limit.or("algorithm", implied, |node| node.choice(&ALGORITHMS))?
        };
        if algorithm != Algorithm::LeakyBucket {
            limit.forbid(&["warmup"], "without `algorithm: leaky_bucket`")?;
        }
        if algorithm != Algorithm::Calendar {
            limit.forbid(&["timezone"], "without `algorithm: calendar`")?;
        }
        Ok(Self { limit, algorithm })
    }

    pub fn max_wait(&self) -> Result<Duration> {
        let default = match self.algorithm {
            Algorithm::LeakyBucket => Duration::from_millis(500),
            Algorithm::TokenBucket | Algorithm::Concurrency => Duration::ZERO,
            _ => {
                self.limit.forbid(
                    &["max_wait"],
                    "on a window, which has no queue; use `algorithm: leaky_bucket` or `token_bucket`",
                )?;
                Duration::ZERO
            }
        };
        self.limit.or("max_wait", default, Node::duration_or_off)
    }

    /// The budget of `own`, which is the limit itself or one of its plans.
    pub fn budget(&self, own: Fields<'a>) -> Result<Budget> {
        if !matches!(self.algorithm, Algorithm::TokenBucket | Algorithm::LeakyBucket) {
            own.forbid(&["burst"], "without a bucket; use `algorithm: token_bucket` or `leaky_bucket`")?;
        }
        if self.algorithm == Algorithm::Concurrency {
            own.forbid(&["rate"], "on a concurrency limit; write `concurrency`")?;
        } else {
            own.forbid(&["concurrency"], "on a rate limit; write `rate`")?;
        }
        let amount =
            own.get("rate").or(self.limit.get("rate")).map_or_else(|| own.require("concurrency"), Ok)?;
        Ok(match self.algorithm {
            Algorithm::Concurrency => Budget::Concurrency(amount.number(0, MAX_PERMITS)?),
            Algorithm::SlidingWindow => Budget::SlidingWindow(rate(amount)?),
            Algorithm::FixedWindow => Budget::FixedWindow(rate(amount)?),
            Algorithm::SlidingLog => match rate(amount)? {
                rate if rate.permits <= MAX_LOG_PERMITS => Budget::SlidingLog(rate),
                _ => {
                    return Err(amount.error(format!(
                        "a sliding_log holds at most {MAX_LOG_PERMITS} permits; use sliding_window"
                    )));
                }
            },
            Algorithm::TokenBucket => {
                let rate = rate(amount)?;
                Budget::TokenBucket { rate, burst: self.burst(own, rate)?.unwrap_or(rate.permits) }
            }
            Algorithm::LeakyBucket => {
                let rate = rate(amount)?;
                let warmup = self.limit.or("warmup", Duration::ZERO, Node::duration_or_off)?;
                Budget::LeakyBucket { rate, burst: self.burst(own, rate)?.unwrap_or(1), warmup }
            }
            Algorithm::Calendar => {
                let (permits, period) = amount.parsed(|text| {
                    parse_rate(text)?.by_calendar().ok_or_else(|| {
                        "is not by the calendar; write a whole number for one hour, day, week or month"
                            .to_owned()
                    })
                })?;
                Budget::Calendar {
                    permits,
                    period,
                    timezone: self.limit.or("timezone", TimeZone::UTC, timezone)?,
                }
            }
        })
    }

    fn burst(&self, own: Fields<'a>, rate: Rate) -> Result<Option<u64>> {
        if rate.permits == 0 {
            own.forbid(&["burst"], "at a rate of 0, which refuses everything; remove it")?;
            return Ok(Some(0));
        }
        let Some(node) = own.get("burst").or(self.limit.get("burst")) else {
            return Ok(None);
        };
        let burst: u64 = node.number(1, MAX_PERMITS)?;
        if u128::from(burst) * rate.window.as_millis() > u128::from(rate.permits) * MAX_SPAN.as_millis() {
            return Err(node.error(format!(
                "would take over {} to refill at {rate}; lower it or raise the rate",
                Span(MAX_SPAN)
            )));
        }
        Ok(Some(burst))
    }
}

fn rate(node: &Node) -> Result<Rate> {
    node.parsed(|text| match parse_rate(text)? {
        WrittenRate::Per(rate) => Ok(rate),
        WrittenRate::Monthly(permits) => {
            Err(format!("needs `algorithm: calendar`, as months differ in length; or write {permits}/30d"))
        }
    })
}

fn timezone(node: &Node) -> Result<TimeZone> {
    node.parsed(|name| {
        TimeZone::get(name)
            .map_err(|_| "is not in this machine's time zone database; write an IANA name like Europe/Berlin")
    })
}
