//! The headers that tell a client how much of its budget is left.
//!
//! `RateLimit` and `RateLimit-Policy` follow draft-ietf-httpapi-ratelimit-headers-12.

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::{Budget, OnStoreFailure, Period, RateLimitHeaders};
use crate::limit::{Reading, Rule};

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const IETF_STATE: HeaderName = HeaderName::from_static("ratelimit");
const IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// The parts of one rule's headers that never change.
pub struct Quota {
    limit: Option<HeaderValue>,
    /// The limit's name as a structured string, and the whole of `RateLimit-Policy`.
    ietf: Option<(String, HeaderValue)>,
    /// With Redis away, `on_store_failure: allow` counts nothing, so there is nothing to tell.
    silent_in_outage: bool,
}

impl Quota {
    pub fn new(name: &str, rule: &Rule, style: RateLimitHeaders) -> Self {
        let ietf = || {
            let name = format!("{name:?}");
            let policy = format!("{name};{}", policy_parameters(rule.budget()));
            Some((name, policy.try_into().ok()?))
        };
        Self {
            limit: style.x_ratelimit.then(|| number(rule.capacity())),
            ietf: style.ietf.then(ietf).flatten(),
            silent_in_outage: rule.policy().on_store_failure == OnStoreFailure::Allow,
        }
    }

    pub fn write(&self, reading: &Reading, headers: &mut HeaderMap) {
        if reading.fell_back && self.silent_in_outage {
            return;
        }
        if let Some(limit) = &self.limit {
            headers.insert(LIMIT, limit.clone());
            headers.insert(REMAINING, number(reading.remaining));
            headers.insert(RESET, number(reading.reset_seconds()));
        }
        if let Some((name, policy)) = &self.ietf {
            // The draft asks that a refusal's window end no later than its Retry-After.
            let window = match reading.refuses() {
                true => reading.retry_after_seconds(),
                false => reading.reset_seconds(),
            };
            // Deployed clients read `r` and `t`, which earlier drafts had for `a` and `w`.
            let left = reading.remaining;
            if let Ok(state) = format!("{name};a={left};w={window};r={left};t={window}").try_into() {
                headers.append(IETF_STATE, state);
                headers.append(IETF_POLICY, policy.clone());
            }
        }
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
