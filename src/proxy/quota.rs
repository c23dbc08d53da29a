//! Answers a request on a route with `quota`.

use std::time::Instant;

use super::view::View;
use crate::admission::{Head, Record, Reply, own_claims, own_usage};
use crate::limit::Caller;

/// Tells the caller its figures under the limits `told`, or why it cannot be told apart.
pub async fn answer(view: &View, head: &Head<'_>, told: &[usize], record: &mut Record) -> Reply {
    let (limits, request) = (view.rulebook.limits(), view.rulebook.attributes(head, record.route()));
    match view.inspector.answer(&request, None, || own_claims(limits, told, &request)).await {
        Ok(claims) => {
            let caller = Caller { address: Some(head.address), arrived: Instant::now().into() };
            own_usage(&view.limiter, limits, claims, caller).await
        }
        Err(why) => {
            record.failed(&why);
            Reply::default().rejection(&why)
        }
    }
}
