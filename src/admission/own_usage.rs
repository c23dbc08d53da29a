//! The answer on a route with `quota`: the caller's own figures, which it reads for free.

use futures_util::future::join_all;
use http::StatusCode;
use serde_json::{Map, Value, json};

use super::attributes::Attributes;
use super::decision::assign_plans;
use super::limit::{Claims, CompiledLimit, Treatment};
use super::rejection::Rejection;
use super::reply::Reply;
use crate::clock::SECOND;
use crate::limit::{self, Caller, Limiter};

/// The clients that a request would be under the limits `asked`. Limits that would not count it have none.
pub fn own_claims(
    limits: &[CompiledLimit],
    asked: &[usize],
    request: &Attributes,
) -> Result<Claims, Rejection> {
    let mut claims = Claims::new();
    for &limit in asked {
        match limits[limit].treat(request, 1) {
            Treatment::Counted(more) => claims.extend(more),
            Treatment::Rejected(why) => return Err(why),
            _ => {}
        }
    }
    Ok(claims)
}

pub async fn own_usage(
    limiter: &Limiter,
    limits: &[CompiledLimit],
    mut claims: Claims,
    caller: Caller,
) -> Reply {
    assign_plans(limiter, limits, &mut claims);
    let looks = claims.iter().map(|claim| async move {
        let limit = &limits[claim.limit];
        let plan = &limit.plans[claim.plan];
        let looked = limit::Claim { rule: &plan.rule, client: claim.client, cost: 1 };
        Some((limit, plan, limiter.look(looked, caller).await?))
    });
    let Some(mut readings) = Option::<Vec<_>>::from_iter(join_all(looks).await) else {
        let detail = "the rate limit store is not answering";
        return Reply::default().problem(StatusCode::SERVICE_UNAVAILABLE, detail).retry_after(SECOND);
    };
    // Of several keys under one limit, the one with the least left comes last and stands.
    readings.sort_by_key(|(.., reading)| std::cmp::Reverse(reading.remaining));
    let figures = readings.into_iter().map(|(limit, plan, reading)| {
        let figures = json!({
            "limit": plan.rule.capacity(),
            "used": reading.used,
            "remaining": reading.remaining,
            "reset": reading.reset_seconds(),
            "plan": plan.name,
        });
        (limit.config.name.clone(), figures)
    });
    Reply::default().private_json(&json!({"limits": Value::Object(Map::from_iter(figures))}))
}
