//! Asks the limiter, then lets the request on, degrades it or refuses it.

use std::mem;

use http::StatusCode;
use smallvec::SmallVec;

use super::{Answered, Next};
use crate::config::Target;
use crate::limit::{self, Caller, Charges};
use crate::proxy::exchange::{Answer, Exchange};
use crate::proxy::reply::Reply;
use crate::proxy::ruling::{Row, Ruling};
use crate::proxy::worker::View;
use crate::telemetry::Outcome;
use crate::upstream;

pub async fn limit(mut exchange: Box<Exchange>, mut next: impl Next) -> Answered {
    let view = exchange.view();
    let accounts = mem::take(&mut exchange.accounts);
    let (mut charges, mut shown) = (Charges::default(), None);
    if !accounts.is_empty() {
        let claims = accounts.iter().map(|each| view.rulebook().claim(each));
        let claims: SmallVec<[_; 2]> = claims.collect();
        let caller = Caller { address: Some(exchange.address), arrived: exchange.record.arrived.into() };
        let decision = view.tools.shared.limiter.acquire_for(&claims, caller).await;
        let ruling = Ruling { view: &view, accounts: &accounts, decision: &decision };
        shown = ruling.nearest_to_exhaustion();
        ruling.count(&exchange);
        ruling.log(&mut exchange, shown);
        match (decision.outcome, ruling.on_limit()) {
            (limit::Outcome::Admitted, _) => charges = decision.charges,
            (limit::Outcome::Unavailable, _) => {
                return Ok(exchange.turn_away(Reply::store_unavailable, Outcome::Error));
            }
            (limit::Outcome::Busy, _) => return Ok(exchange.turn_away(Reply::store_busy, Outcome::Error)),
            (_, Some(&Target::Upstream(other))) => exchange.diverted_to = Some(other),
            (_, on_limit) => {
                let refusal = |reply| ruling.refusal(reply, on_limit);
                let mut answer = exchange.turn_away(refusal, Outcome::Limited);
                show_quota(&view, shown, &mut answer);
                return Ok(answer);
            }
        }
    }

    let Ok(mut answer) = next.call(exchange).await;
    show_quota(&view, shown, &mut answer);
    charges.decide(|claim| {
        let counted = &view.config().limits[accounts[claim].limit].count_status;
        counted.iter().any(|statuses| statuses.contains(&answer.record.status))
    });
    let switches = answer.response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let body = answer.response.body_mut();
    match body.passed_mut() {
        Some(body) if switches => upstream::tunnel(body, charges),
        _ => body.hold(charges),
    }
    Ok(answer)
}

fn show_quota(view: &View, shown: Option<Row>, answer: &mut Answer) {
    if let Some((account, reading)) = shown {
        let quota = &view.limit(account.limit).quotas[account.plan];
        quota.write(&reading, answer.response.headers_mut());
    }
}
