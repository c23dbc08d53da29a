//! The headers that tell a client how much of its budget is left.
//!
//! `RateLimit` and `RateLimit-Policy` follow draft-ietf-httpapi-ratelimit-headers-12.

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::Duration;

use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::{Budget, Measure, OnStoreFailure, Period};
use crate::limit::{Reading, Rule};

const STANDARD: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];
const UNIT: HeaderName = HeaderName::from_static("x-ratelimit-unit");
const IETF_STATE: HeaderName = HeaderName::from_static("ratelimit");
const IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// The parts of one rule's headers that never change.
pub struct Quota {
    limit: HeaderValue,
    /// The limit's name as a structured string.
    name: String,
    /// Its member of `RateLimit-Policy`.
    policy: String,
    /// `None` for requests.
    unit: Option<HeaderValue>,
    /// With Redis away, `on_store_failure: allow` counts nothing, so there is nothing to tell.
    silent_in_outage: bool,
}

impl Quota {
    pub fn new(name: &str, rule: &Rule, measure: &Measure) -> Self {
        let name = format!("{name:?}");
        Self {
            limit: number(rule.capacity()),
            policy: format!("{name};{}{}", policy_parameters(rule.budget()), unit_parameter(measure)),
            name,
            unit: measure.other_unit().map(HeaderValue::from_static),
            silent_in_outage: rule.policy().on_store_failure == OnStoreFailure::Allow,
        }
    }

    fn can_tell(&self, reading: &Reading) -> bool {
        !(reading.is_unknown || reading.fell_back && self.silent_in_outage)
    }

    pub fn write_standard(&self, reading: &Reading, headers: &mut HeaderMap) {
        self.write(STANDARD, reading, headers);
        if let Some(unit) = self.unit.as_ref().filter(|_| self.can_tell(reading)) {
            headers.insert(UNIT, unit.clone());
        }
    }

    /// A page on another origin can read them only if they are exposed.
    pub fn write_own(&self, names: &[HeaderName; 3], reading: &Reading, headers: &mut HeaderMap) {
        self.write(names.clone(), reading, headers);
        if headers.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN) {
            for name in names {
                headers.append(ACCESS_CONTROL_EXPOSE_HEADERS, name.clone().into());
            }
        }
    }

    #[inline]
    fn write(&self, [limit, remaining, reset]: [HeaderName; 3], reading: &Reading, headers: &mut HeaderMap) {
        if self.can_tell(reading) {
            headers.insert(limit, self.limit.clone());
            headers.insert(remaining, number(reading.remaining));
            headers.insert(reset, number(reading.reset_seconds()));
        }
    }
}

/// Lists every limit, on one line for each field, since some clients read only a field's first line.
pub fn write_ietf<'a>(limits: impl Iterator<Item = (&'a Quota, &'a Reading)>, headers: &mut HeaderMap) {
    let (mut states, mut policies) = (String::new(), String::new());
    for (Quota { name, policy, .. }, reading) in limits.filter(|(quota, reading)| quota.can_tell(reading)) {
        // The draft asks that a refusal's window end no later than its Retry-After.
        let window = if reading.refuses() { reading.retry_after_seconds() } else { reading.reset_seconds() };
        let (left, comma) = (reading.remaining, if states.is_empty() { "" } else { ", " });
        // Deployed clients read `r` and `t`, which earlier drafts had for `a` and `w`.
        let _ = write!(states, "{comma}{name};a={left};w={window};r={left};t={window}");
        policies.extend([comma, policy]);
    }
    if !states.is_empty()
        && let (Ok(states), Ok(policies)) = (states.try_into(), policies.try_into())
    {
        headers.append(IETF_STATE, states);
        headers.append(IETF_POLICY, policies);
    }
}

/// The draft registers a unit for bytes. Tokens and points have none, but must not pass for requests.
fn unit_parameter(measure: &Measure) -> String {
    match measure {
        Measure::Requests => String::new(),
        Measure::Bytes => ";qu=\"content-bytes\"".into(),
        other => format!(";qu={:?}", other.unit()),
    }
}

fn policy_parameters(budget: &Budget) -> String {
    let hours = |count: u64| Some(Duration::from_secs(count * 3600));
    let (permits, window) = match *budget {
        Budget::Concurrency(slots) => return format!("q={slots};qu=\"concurrent-requests\""),
        Budget::SlidingWindow(rate)
        | Budget::SlidingLog(rate)
        | Budget::FixedWindow(rate)
        | Budget::TokenBucket { rate, .. }
        | Budget::LeakyBucket { rate, .. } => (rate.permits, Some(rate.window)),
        Budget::Calendar { permits, period, .. } => match period {
            Period::Hour => (permits, hours(1)),
            Period::Day => (permits, hours(24)),
            Period::Week => (permits, hours(7 * 24)),
            Period::Month => (permits, None),
        },
    };
    // The draft's window is optional, and a whole number of seconds.
    match window.filter(|window| window.subsec_nanos() == 0) {
        Some(window) => format!("q={permits};w={}", window.as_secs()),
        None => format!("q={permits}"),
    }
}

/// A number as a header value, with no allocation if it has at most four digits.
pub fn number(value: u64) -> HeaderValue {
    static PADDED: LazyLock<String> = LazyLock::new(|| (0..10_000).map(|n| format!("{n:4}")).collect());
    if value >= 10_000 {
        return value.into();
    }
    let start = value as usize * 4;
    HeaderValue::from_static(PADDED[start..start + 4].trim_ascii_start())
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_read_the_same_on_both_sides_of_the_table() {
        for value in [0, 9, 10, 999, 9_999, 10_000, u64::MAX] {
            assert_eq!(super::number(value), value.to_string());
        }
    }
}
