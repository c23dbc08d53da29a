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
use crate::limit::{self, Caller, Charges, Decision, Limiter, Outcome, Reading};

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
    let looks =
        claims.iter().map(|claim| limiter.look(limit::Claim { cost: 1, ..claim.for_limiter() }, caller));
    let looks = join_all(looks).await;
    let mut readings =
        Vec::from_iter(looks.iter().zip(claims).map(|(look, claim)| look.unwrap_or(unasked(claim))));
    if claims.iter().zip(&readings).any(|(claim, reading)| claim.cost == 0 && reading.refuses()) {
        return Some(decision(Outcome::Refused, readings));
    }
    if looks.contains(&None) {
        return None;
    }
    let charged = charge(limiter, claims.iter().filter(|claim| claim.cost > 0), caller).await;
    replace(&mut readings, claims, &charged);
    Some(decision(charged.outcome, readings))
}

fn without_store(limiter: &Limiter, claims: &[Claim<'_>]) -> Decision {
    let mut readings = Vec::from_iter(claims.iter().map(unasked));
    for (claim, reading) in claims.iter().zip(&mut readings).filter(|(claim, _)| claim.cost == 0) {
        let look = limiter.look_as_in_outage(&[limit::Claim { cost: 1, ..claim.for_limiter() }]);
        *reading = look.readings[0];
        if look.outcome != Outcome::Admitted {
            return decision(look.outcome, readings);
        }
    }
    let costly = Vec::from_iter(claims.iter().filter(|claim| claim.cost > 0).map(Claim::for_limiter));
    let counted = limiter.decide_as_in_outage(&costly);
    replace(&mut readings, claims, &counted);
    decision(counted.outcome, readings)
}

fn unasked(claim: &Claim) -> Reading {
    Reading::untouched(claim.rule.capacity())
}

/// Puts in the readings of `part`, which was about only the claims that have a cost.
fn replace(readings: &mut [Reading], claims: &[Claim], part: &Decision) {
    let places = readings.iter_mut().zip(claims).filter(|(_, claim)| claim.cost > 0);
    for ((reading, _), new) in places.zip(&part.readings) {
        *reading = Reading { fell_back: reading.fell_back || new.fell_back, ..*new };
    }
}

fn decision(outcome: Outcome, readings: impl IntoIterator<Item = Reading>) -> Decision {
    Decision { outcome, readings: readings.into_iter().collect(), charges: Charges::default() }
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;
    use std::time::Duration;

    use tokio::net::TcpListener;
    use tokio::time::Instant;

    use super::*;
    use crate::clock::Clock;
    use crate::config::{Budget, OnStoreFailure, Policy, Rate, Redis};
    use crate::fingerprint::Fingerprint;
    use crate::limit::Rule;

    #[tokio::test]
    async fn a_claim_with_no_cost_follows_on_store_failure() {
        use OnStoreFailure::{Allow, Deny, Local, Share};
        use Outcome::{Admitted, Refused, Unavailable};

        let hangs_up = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let redis = Redis::at(format!("redis://{}", hangs_up.local_addr().unwrap()));
        tokio::spawn(async move { while hangs_up.accept().await.is_ok() {} });
        let limiter = Limiter::with_redis(&redis, 100, Clock::system()).unwrap();
        limiter.ready().await.unwrap();
        let budget = Budget::SlidingWindow(Rate { permits: 1, window: Duration::from_hours(1) });
        for (on_store_failure, expected) in [
            (Share, [Admitted, Admitted, Refused]),
            (Local, [Admitted, Admitted, Refused]),
            (Allow, [Admitted; 3]),
            (Deny, [Unavailable; 3]),
        ] {
            let name: &str = on_store_failure.into();
            let rule = Rule::new(name, &budget, Policy { on_store_failure, ..Policy::default() });
            for (cost, expected) in [0, 1, 0].into_iter().zip(expected) {
                let (rule, client) = (Cow::Borrowed(&rule), Fingerprint::of("ann"));
                let claims = [Claim { configured: None, name, rule, client, cost }];
                let caller = Caller { address: None, arrived: Instant::now() };
                let decision = ask(&limiter, &claims, caller, &HeaderMap::new()).await;
                assert_eq!(decision.outcome, expected, "{name}, cost {cost}");
                if cost == 0 {
                    assert_eq!(
                        without_store(&limiter, &claims).outcome,
                        expected,
                        "{name}, past the deadline"
                    );
                }
            }
        }
    }
}
