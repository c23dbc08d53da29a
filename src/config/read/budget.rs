//! What a limit, or one of its plans, lets a client spend.

use std::time::Duration;

use jiff::tz::TimeZone;

use crate::config::error::Result;
use crate::config::units::{WrittenRate, parse_rate};
use crate::config::yaml::{Fields, Node};
use crate::config::{Budget, MAX_PERMITS, OutOfBounds, Period, Rate};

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
                &["algorithm"],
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
            _ => Duration::ZERO,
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
        let amount = self.inherited(own, "rate").map_or_else(|| own.require("concurrency"), Ok)?;
        let budget = match self.algorithm {
            Algorithm::Concurrency => Budget::Concurrency(amount.number(0, MAX_PERMITS)?),
            Algorithm::SlidingWindow => Budget::SlidingWindow(rate(amount)?),
            Algorithm::SlidingLog => Budget::SlidingLog(rate(amount)?),
            Algorithm::FixedWindow => Budget::FixedWindow(rate(amount)?),
            Algorithm::TokenBucket => {
                let rate = rate(amount)?;
                Budget::TokenBucket { rate, burst: self.burst(own, rate, rate.permits)? }
            }
            Algorithm::LeakyBucket => {
                let rate = rate(amount)?;
                let warmup = self.limit.or("warmup", Duration::ZERO, Node::duration_or_off)?;
                Budget::LeakyBucket { rate, burst: self.burst(own, rate, 1)?, warmup }
            }
            Algorithm::Calendar => {
                let (permits, period) = amount.parsed(calendar_rate)?;
                let timezone = self.limit.or("timezone", TimeZone::UTC, timezone)?;
                Budget::Calendar { permits, period, timezone }
            }
        };
        budget.check_bounds().map_err(|why| match (&why, self.inherited(own, "burst")) {
            (OutOfBounds::Refill(_), Some(burst)) => burst.error(why.to_string()),
            _ => amount.error(why.to_string()),
        })?;
        Ok(budget)
    }

    fn inherited(&self, own: Fields<'a>, key: &str) -> Option<&'a Node> {
        own.get(key).or(self.limit.get(key))
    }

    fn burst(&self, own: Fields<'a>, rate: Rate, default: u64) -> Result<u64> {
        if rate.permits == 0 {
            own.forbid(&["burst"], "at a rate of 0, which refuses everything; remove it")?;
            return Ok(0);
        }
        self.inherited(own, "burst").map_or(Ok(default), |node| node.number(1, MAX_PERMITS))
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

fn calendar_rate(text: &str) -> std::result::Result<(u64, Period), String> {
    const NOT_BY_CALENDAR: &str =
        "is not by the calendar; write a whole number for one hour, day, week or month";
    parse_rate(text)?.by_calendar().ok_or(NOT_BY_CALENDAR.into())
}

fn timezone(node: &Node) -> Result<TimeZone> {
    node.parsed(|name| {
        TimeZone::get(name)
            .map_err(|_| "is not in this machine's time zone database; write an IANA name like Europe/Berlin")
    })
}
