//! What a limit, or one of its plans, lets a client spend.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::overload::{Concurrency, concurrency};
use super::prose::amount;
use crate::config::declare::*;
use crate::config::model::{Algorithm, Budget, MAX_PERMITS, Measure, OutOfBounds, Period, Rate, Span};
use crate::config::units::{WrittenRate, parse_byte_rate, parse_rate, parse_size};

section!(AmountFields {
    rate: Node = text(), "Such as 100/min, 5/10s, 1000/month or, for bytes, 2MB/s.";
    burst: Node = text(), "How many a bucket lets through at once.";
    concurrency: Concurrency = concurrency(), "In place of rate: requests in flight.";
});

section!(BudgetFields {
    ..amounts: AmountFields;
    algorithm: Algorithm = choice(Algorithm::SlidingWindow), "How requests are counted.";
    warmup: Duration = duration_or_off().or("off"), "How long a cold leaky_bucket takes to reach its rate.";
    timezone: TimeZone = parsed(timezone).or("UTC"), "An IANA name, for calendar.";
});

impl AmountFields {
    pub fn adaptive_min(&self) -> Result<Option<u64>> {
        Ok(self.concurrency.read(Ok)?.and_then(|concurrency| concurrency.adaptive_min))
    }
}

fn algorithm(limit: &BudgetFields, measure: &Measure) -> Result<Algorithm> {
    exactly_one(&[&limit.amounts.rate, &limit.amounts.concurrency])?;
    let algorithm = match limit.amounts.rate.read(|node| node.parsed(|text| parse_rate_of(text, measure)))? {
        None => {
            let because = "on a concurrency limit; remove it, or add a rate limit beside this one";
            forbid(&[&limit.algorithm], because).map(|()| Algorithm::Concurrency)?
        }
        Some(WrittenRate::Monthly(_)) if limit.algorithm.written.is_none() => Algorithm::Calendar,
        Some(_) => limit.algorithm.get()?,
    };
    if algorithm != Algorithm::LeakyBucket {
        forbid(&[&limit.warmup], "without `algorithm: leaky_bucket`")?;
    }
    if algorithm != Algorithm::Calendar {
        forbid(&[&limit.timezone], "without `algorithm: calendar`")?;
    }
    Ok(algorithm)
}

/// `own` belongs to the limit itself, or to a plan, which inherits the numbers that it does not set.
pub fn read(limit: &BudgetFields, own: &AmountFields, measure: &Measure) -> Result<Budget> {
    let algorithm = algorithm(limit, measure)?;
    if !matches!(algorithm, Algorithm::TokenBucket | Algorithm::LeakyBucket) {
        forbid(&[&own.burst], "without a bucket; use `algorithm: token_bucket` or `leaky_bucket`")?;
    }
    match algorithm {
        Algorithm::Concurrency => forbid(&[&own.rate], "on a concurrency limit; write `concurrency`")?,
        _ => forbid(&[&own.concurrency], "on a rate limit; write `rate`")?,
    }
    let written_rate = if own.rate.written.is_some() { &own.rate } else { &limit.amounts.rate };
    let written_burst = if own.burst.written.is_some() { &own.burst } else { &limit.amounts.burst };
    let rate = || written_rate.get()?.parsed(|text| fixed_rate(text, measure));
    let burst_or = |default| match rate()?.permits {
        0 => forbid(&[&own.burst], "at a rate of 0, which refuses everything; remove it").map(|()| 0),
        _ => Ok(written_burst.read(|node| burst(&node, measure))?.unwrap_or(default)),
    };
    let budget = match algorithm {
        Algorithm::SlidingWindow => Budget::SlidingWindow(rate()?),
        Algorithm::SlidingLog => Budget::SlidingLog(rate()?),
        Algorithm::FixedWindow => Budget::FixedWindow(rate()?),
        Algorithm::TokenBucket => Budget::TokenBucket { rate: rate()?, burst: burst_or(rate()?.permits)? },
        Algorithm::LeakyBucket => {
            // One token or byte at a time would leave no room for a reservation or a block.
            let usual = if measure.is_requests() { 1 } else { rate()?.permits };
            Budget::LeakyBucket { rate: rate()?, burst: burst_or(usual)?, warmup: limit.warmup.get()? }
        }
        Algorithm::Calendar => {
            let (permits, period) = written_rate.get()?.parsed(|text| calendar_rate(text, measure))?;
            Budget::Calendar { permits, period, timezone: limit.timezone.get()? }
        }
        Algorithm::Concurrency => Budget::Concurrency(own.concurrency.get()?.max),
    };
    budget.check_bounds().map_err(|why| match (&why, &written_burst.written) {
        (OutOfBounds::Refill(_), Some(burst)) => burst.error(why.to_string()),
        _ => written_rate.error(why.to_string()),
    })?;
    Ok(budget)
}

fn burst(node: &Node, measure: &Measure) -> Result<u64> {
    let size = |text: &str| match parse_size(text)? {
        bytes @ 1..=MAX_PERMITS => Ok(bytes),
        _ => Err("is not a size from 1B to 1TB"),
    };
    if *measure == Measure::Bytes { node.parsed(size) } else { number(1, MAX_PERMITS).read(node) }
}

fn parse_rate_of(text: &str, measure: &Measure) -> Result<WrittenRate, String> {
    match measure {
        Measure::Bytes => parse_byte_rate(text),
        _ => parse_rate(text).map_err(|why| match parse_byte_rate(text) {
            Ok(_) if text.contains(['b', 'B']) => "is a rate of bytes, which needs `measure: bytes`".into(),
            _ => why,
        }),
    }
}

fn fixed_rate(text: &str, measure: &Measure) -> Result<Rate, String> {
    match parse_rate_of(text, measure)? {
        WrittenRate::Per(rate) => Ok(rate),
        WrittenRate::Monthly(permits) => {
            Err(format!("needs `algorithm: calendar`, as months differ in length; or write {permits}/30d"))
        }
    }
}

fn calendar_rate(text: &str, measure: &Measure) -> Result<(u64, Period), String> {
    const NOT_BY_CALENDAR: &str =
        "is not by the calendar; write a whole number for one hour, day, week or month";
    parse_rate_of(text, measure)?.by_calendar().ok_or(NOT_BY_CALENDAR.into())
}

fn timezone(name: &str) -> Result<TimeZone, &'static str> {
    TimeZone::get(name)
        .map_err(|_| "is not in this machine's time zone database; write an IANA name like Europe/Berlin")
}

/// Completes "each client gets ...".
pub fn allowance(budget: &Budget, measure: &Measure) -> String {
    let requests = amount(budget.capacity(), measure);
    match budget {
        _ if budget.capacity() == 0 => "nothing: every request is refused".into(),
        Budget::SlidingWindow(rate) => format!("at most {requests} in any span of {}", Span(rate.window)),
        Budget::SlidingLog(rate) => {
            format!("at most {requests} in any span of {}, to the millisecond", Span(rate.window))
        }
        Budget::FixedWindow(rate) => {
            format!("{requests} in the {} that starts with the first", Span(rate.window))
        }
        Budget::TokenBucket { rate, .. } => format!("up to {requests} at once, refilled at {rate}"),
        Budget::LeakyBucket { rate, warmup, .. } if warmup.is_zero() => {
            format!("{requests} at once, then {rate} evenly spaced")
        }
        Budget::LeakyBucket { rate, warmup, .. } => {
            format!(
                "{requests} at once, then {rate} evenly spaced, after warming up from a third of that over {}",
                Span(*warmup)
            )
        }
        Budget::Calendar { period, timezone, .. } => {
            format!("{requests} each calendar {period} in {}", timezone.iana_name().unwrap_or("UTC"))
        }
        Budget::Concurrency(_) => format!("at most {requests} in flight at once"),
    }
}
