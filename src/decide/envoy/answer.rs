//! Tells Envoy of a decision, with a status for each descriptor.

use std::cmp::Reverse;

use super::claims::{Claim, Claims};
use super::messages::{DescriptorStatus, Header, OK, OVER_LIMIT, RateLimit, RateLimitResponse};
use crate::decide::grpc::schema::UNITS;
use crate::decide::view::View;
use crate::limit::{Decision, Outcome, Reading};

/// What is not admitted is over the limit, whatever the cause: Envoy would let an error pass.
pub fn answer(view: &View, descriptors: usize, claims: &Claims, decision: &Decision) -> RateLimitResponse {
    let is_undecided = matches!(decision.outcome, Outcome::Unavailable | Outcome::Busy);
    let status_of = |descriptor| {
        let own = claims.made_by.iter().filter(|(maker, _)| *maker == descriptor);
        let own =
            own.map(|&(_, at)| (&claims.all[at], decision.readings.get(at).copied().unwrap_or_default()));
        let tightest = own.min_by_key(|(claim, reading)| {
            (
                claim.rule.policy().shadow,
                Reverse(reading.refuses().then_some(reading.wait)),
                reading.remaining,
            )
        });
        match tightest {
            Some((claim, _)) if is_undecided => {
                DescriptorStatus { code: OVER_LIMIT, ..status(view, claim, &Reading::default()) }
            }
            Some((claim, reading)) => status(view, claim, &reading),
            None => DescriptorStatus { code: OK, ..DescriptorStatus::default() },
        }
    };
    let statuses = (0..descriptors).map(status_of).collect();
    if decision.outcome == Outcome::Admitted {
        return RateLimitResponse { overall_code: OK, statuses, response_headers_to_add: Vec::new() };
    }
    let retry_after = Header { key: "retry-after".into(), value: decision.retry_after_seconds().to_string() };
    RateLimitResponse { overall_code: OVER_LIMIT, statuses, response_headers_to_add: vec![retry_after] }
}

fn status(view: &View, claim: &Claim, reading: &Reading) -> DescriptorStatus {
    let budget = claim.rule.budget();
    let permits = budget.rate().map_or(budget.capacity(), |rate| rate.permits);
    // With no limit and the most that can remain, Envoy's API says "unlimited".
    let current_limit = permits.try_into().ok().map(|requests_per_unit| RateLimit {
        requests_per_unit,
        unit: UNITS.iter().position(|(_, length)| *length == Some(budget.window())).unwrap_or(0) as i32,
        name: claim.configured.map(|claim| view.limit_name(claim.limit)).unwrap_or_default(),
    });
    DescriptorStatus {
        code: if reading.refuses() { OVER_LIMIT } else { OK },
        current_limit,
        limit_remaining: reading.remaining.try_into().unwrap_or(u32::MAX),
        duration_until_reset: Some(prost_types::Duration {
            seconds: reading.reset_seconds() as i64,
            nanos: 0,
        }),
    }
}
