//! Where calendar periods start and end, in a zone whose days are not all 24 hours long.

use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::clock::{Micros, SECOND};
use crate::config::Period;

const HOUR: Micros = 3600 * SECOND;

/// Stands for the window in a stored key.
pub fn name(period: Period, zone: &TimeZone) -> String {
    let period = match period {
        Period::Hour => "hour",
        Period::Day => "day",
        Period::Week => "week",
        Period::Month => "month",
    };
    match zone.iana_name() {
        Some(name) => format!("{period}@{name}"),
        None => format!("{period}@{}", zone.to_offset(Timestamp::UNIX_EPOCH)),
    }
}

/// No period is longer than this, even one in which the clocks go back.
pub fn longest(period: Period) -> Micros {
    match period {
        Period::Hour => HOUR,
        Period::Day => (24 + 2) * HOUR,
        Period::Week => (7 * 24 + 2) * HOUR,
        Period::Month => (31 * 24 + 2) * HOUR,
    }
}

/// The period that holds `now`. Outside the years that the calendar knows, the next hour.
pub fn period_at(now: Micros, period: Period, zone: &TimeZone) -> Range<Micros> {
    bounds(now, period, zone).unwrap_or(now..now + HOUR)
}

fn bounds(now: Micros, period: Period, zone: &TimeZone) -> Result<Range<Micros>, jiff::Error> {
    let local = Timestamp::from_microsecond(now)?.to_zoned_datetime(zone.clone());
    let today = local.date();
    let (first_day, length) = match period {
        Period::Hour => {
            let start = now - (now + Micros::from(local.offset().seconds()) * SECOND).rem_euclid(HOUR);
            return Ok(start..start + HOUR);
        }
        Period::Day => (today, 1.day()),
        Period::Week => (today.checked_sub(today.weekday().to_monday_zero_offset().days())?, 1.week()),
        Period::Month => (today.first_of_month(), 1.month()),
    };
    let midnight = |day: jiff::civil::Date| {
        day.to_zoned_datetime(zone.clone()).map(|start| start.timestamp().as_microsecond())
    };
    Ok(midnight(first_day)?..midnight(first_day.checked_add(length)?)?)
}
