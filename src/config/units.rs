//! Durations, sizes and rates as people write them, in exact arithmetic.
//!
//! Each complaint continues a sentence that starts with the text at fault.

use std::time::Duration;

use super::error::quoted;
use super::model::{DAY, HOUR, MAX_PERMITS, MAX_SPAN, Period, Rate, Span, TIME_UNITS};

/// A decimal number as a fraction in lowest terms.
#[derive(Clone, Copy, PartialEq)]
struct Fraction {
    numerator: u128,
    denominator: u128,
}

impl Fraction {
    const ONE: Self = Self { numerator: 1, denominator: 1 };

    fn parse(text: &str) -> Option<Self> {
        let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
        let mut numerator = u128::from(parse_count(&format!("{whole}{decimals}"))?);
        if decimals.len() > 9 || decimals.contains('_') {
            return None;
        }
        let mut denominator = 10_u128.pow(decimals.len() as u32);
        for factor in [2, 5] {
            while numerator.is_multiple_of(factor) && denominator.is_multiple_of(factor) {
                (numerator, denominator) = (numerator / factor, denominator / factor);
            }
        }
        Some(Self { numerator, denominator })
    }

    /// This many of `unit`, if that is whole.
    fn times(self, unit: u64) -> Option<u128> {
        let scaled = self.numerator * u128::from(unit);
        scaled.is_multiple_of(self.denominator).then(|| scaled / self.denominator)
    }
}

/// Digits, which `_` may group.
pub fn parse_count(text: &str) -> Option<u64> {
    if !text.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    text.replace('_', "").parse().ok()
}

fn split_number(text: &str) -> (&str, &str) {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '_');
    (&text[..text.len() - unit.len()], unit.trim())
}

/// Reads `250ms`, `10s`, `5min`, `1.5h` or `1d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = split_number(text.trim());
    match Fraction::parse(number) {
        Some(Fraction { numerator: 0, .. }) if unit.is_empty() => Ok(Duration::ZERO),
        Some(_) if unit.is_empty() => Err(format!("has no unit; write {number}s or {number}ms")),
        Some(number) => span(number, unit),
        None => Err("is not a duration; write it like 250ms, 10s, 5min, 2h or 1d".into()),
    }
}

fn span(number: Fraction, unit: &str) -> Result<Duration, String> {
    if unit == "M" {
        return Err("is ambiguous, as M may be minutes or months; write min, or month in a rate".into());
    }
    let known = TIME_UNITS.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit)));
    let (millis, _) =
        known.ok_or_else(|| format!("has the unknown unit {}; use ms, s, min, h, d or w", quoted(unit)))?;
    bounded(number.times(*millis).ok_or("is not a whole number of milliseconds")?)
}

fn bounded(millis: u128) -> Result<Duration, String> {
    let span = u64::try_from(millis).ok().map(Duration::from_millis);
    span.filter(|span| *span <= MAX_SPAN)
        .ok_or_else(|| format!("spans too long; the most is {}", Span(MAX_SPAN)))
}

/// Reads `512`, `10MB` or `1.5MiB` as bytes.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    const NOT_A_SIZE: &str = "is not a size; write it like 512B, 100kB, 10MB or 1MiB";
    let (number, unit) = split_number(text);
    let unit: u64 = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        "tib" => 1 << 40,
        "k" | "m" | "g" => {
            return Err("is ambiguous; write kB, MB or GB (1000s), or KiB, MiB or GiB (1024s)");
        }
        _ => return Err(NOT_A_SIZE),
    };
    let number = Fraction::parse(number).ok_or(NOT_A_SIZE)?;
    (number.numerator * u128::from(unit) / number.denominator).try_into().map_err(|_| "is too large")
}

/// A rate before its algorithm is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WrittenRate {
    Per(Rate),
    /// A month has no fixed length, so only a calendar can count one.
    Monthly(u64),
}

impl WrittenRate {
    pub fn by_calendar(self) -> Option<(u64, Period)> {
        match self {
            Self::Monthly(permits) => Some((permits, Period::Month)),
            Self::Per(rate) => [(HOUR, Period::Hour), (DAY, Period::Day), (7 * DAY, Period::Week)]
                .into_iter()
                .find(|(millis, _)| rate.window == Duration::from_millis(*millis))
                .map(|(_, period)| (rate.permits, period)),
        }
    }
}

/// Reads `100/min`, `5/10s`, `0.5/s`, `100 per minute` or `10r/s`.
pub fn parse_rate(text: &str) -> Result<WrittenRate, String> {
    const NOT_A_RATE: &str = "is not a rate; write it like 100/min, 5/10s or 1000000/day";
    let (count, rest) = split_number(text);
    let (noun, window) = split_at_divider(rest).ok_or(NOT_A_RATE)?;
    let noun = noun.trim().to_ascii_lowercase();
    let count = Fraction::parse(count)
        .filter(|_| ["", "r", "req", "request", "requests"].contains(&noun.as_str()))
        .ok_or(NOT_A_RATE)?;
    let permits = u64::try_from(count.numerator).ok().filter(|permits| *permits <= MAX_PERMITS);
    let permits = permits.ok_or_else(|| format!("is too many; the most is {MAX_PERMITS}"))?;

    let (length, unit) = split_number(window.trim());
    let length = if length.is_empty() { Fraction::ONE } else { Fraction::parse(length).ok_or(NOT_A_RATE)? };
    if ["mo", "month", "months"].contains(&unit.to_ascii_lowercase().as_str()) {
        if length != Fraction::ONE || count.denominator != 1 {
            return Err("is not a whole number for one month; write it like 1000/month".into());
        }
        return Ok(WrittenRate::Monthly(permits));
    }
    // A fraction of a permit is whole permits in a longer window: 0.5/s is 1 in 2 s.
    let window = bounded(span(length, unit)?.as_millis() * count.denominator)?;
    if window.is_zero() {
        return Err("has a window of zero; the least is 1ms".into());
    }
    Ok(WrittenRate::Per(Rate { permits, window }))
}

/// Reads `2MB/s` or `10GB per month`.
pub fn parse_byte_rate(text: &str) -> Result<WrittenRate, String> {
    let (size, window) = split_at_divider(text).ok_or("is not a rate; write it like 2MB/s or 10GB/month")?;
    parse_rate(&format!("{}/{window}", parse_size(size.trim())?))
}

/// Splits around `/`, or `per` in any letter case.
fn split_at_divider(text: &str) -> Option<(&str, &str)> {
    text.split_once('/').or_else(|| {
        let at = text.to_ascii_lowercase().find("per")?;
        Some((&text[..at], &text[at + "per".len()..]))
    })
}
