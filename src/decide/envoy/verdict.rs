//! Puts a call's claims to the limiter, and has an answer before the caller gives up.
//!
//! Envoy waits 20 ms by default, far less than `redis.timeout`, and then lets the request pass
//! uncounted. So a call that Redis is too slow for is decided as in an outage, and charged afterwards.

use std::pin::pin;

use futures_util::future::{join_all, poll_immediate};
use http::HeaderMap;
use smallvec::SmallVec;
use tokio::time::timeout_at;

use super::claims::Claim;
use crate::decide::grpc::wire;
use crate::limit::{Adjustment, Caller, Charges, Decision, Limiter, Outcome, Reading};

/// Charges every claim or none. The readings are in the order of `claims`.
pub async fn ask(limiter: &Limiter, claims: &[Claim<'_>], caller: Caller, headers: &HeaderMap) -> Decision {
    let answer = {
        let mut asking = pin!(ask_store(limiter, claims, caller));
        // A busy key is decided at once, and then needs no timer.
        match poll_immediate(&mut asking).await {
            Some(answer) => answer,
            // A quarter of the caller's time is left for the network, there and back.
            None => match wire::timeout(headers).and_then(|all| caller.arrived.checked_add(all / 4 * 3)) {
                Some(deadline) => Box::pin(timeout_at(deadline, asking)).await.ok().flatten(),
                None => asking.await,
            },
        }
    };
    answer.unwrap_or_else(|| without_store(limiter, claims))
}

/// `None` if the store cannot be asked.
async fn ask_store(limiter: &Limiter, claims: &[Claim<'_>], caller: Caller) -> Option<Decision> {
    if claims.iter().all(|claim| claim.cost > 0) {
        Some(charge(limiter, claims.iter(), caller).await)
    } else {
        Box::pin(look_then_charge(limiter, claims, caller)).await
    }
}

async fn charge<'a>(
    limiter: &Limiter,
    claims: impl Iterator<Item = &'a Claim<'a>>,
    caller: Caller,
) -> Decision {
    match &SmallVec::<[_; 1]>::from_iter(claims.map(Claim::for_limiter))[..] {
        [] => decision(Outcome::Admitted, []),
        claims => limiter.acquire_for(claims, caller).await,
    }
}

/// A claim with no cost is refused if a cost of 1 would be, and then nothing else is charged.
async fn look_then_charge(limiter: &Limiter, claims: &[Claim<'_>], caller: Caller) -> Option<Decision> {
    let looks = claims.iter().map(|claim| limiter.adjust(&claim.rule, claim.client, Adjustment::Look));
    let mut readings: Vec<_> = join_all(looks).await.into_iter().collect::<Result<_, _>>().ok()?;
    if claims.iter().zip(&readings).any(|(claim, reading)| claim.cost == 0 && reading.refuses()) {
        return Some(decision(Outcome::Refused, readings));
    }
    let charged = charge(limiter, claims.iter().filter(|claim| claim.cost > 0), caller).await;
    replace(&mut readings, claims, |claim| claim.cost > 0, &charged);
    Some(decision(charged.outcome, readings))
}

fn without_store(limiter: &Limiter, claims: &[Claim<'_>]) -> Decision {
    let unasked = |claim: &Claim| Reading { remaining: claim.rule.capacity(), ..Reading::default() };
    let mut readings = Vec::from_iter(claims.iter().map(unasked));
    let costly = Vec::from_iter(claims.iter().filter(|claim| claim.cost > 0).map(Claim::for_limiter));
    let counted = limiter.decide_as_in_outage(&costly);
    replace(&mut readings, claims, |claim| claim.cost > 0, &counted);
    decision(counted.outcome, readings)
}

/// Puts in the readings of `part`, which was about the claims that `is_in`.
fn replace(readings: &mut [Reading], claims: &[Claim], is_in: impl Fn(&Claim) -> bool, part: &Decision) {
    let places = readings.iter_mut().zip(claims).filter(|(_, claim)| is_in(claim));
    for ((reading, _), new) in places.zip(&part.readings) {
        *reading = Reading { fell_back: reading.fell_back || new.fell_back, ..*new };
    }
}

fn decision(outcome: Outcome, readings: impl IntoIterator<Item = Reading>) -> Decision {
    Decision { outcome, readings: readings.into_iter().collect(), charges: Charges::default() }
}
