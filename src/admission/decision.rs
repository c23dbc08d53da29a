//! The limiter's answers to a request's claims, and what they mean together.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::limit::{Claim, Claims, CompiledLimit};
use super::reservation::Reservation;
use crate::config::{Budget, Target};
use crate::limit::{self, Caller, Charges, Limiter, Outcome, Reading, Shed, Verdict};

pub struct Decision<'a> {
    pub(super) limits: &'a [CompiledLimit],
    outcome: Outcome,
    /// One claim for each limit, and its reading.
    claims: Claims,
    readings: SmallVec<[Reading; 2]>,
    pub(super) reservation: Reservation,
}

/// One limit's part in a decision.
#[derive(Clone, Copy)]
pub struct ClaimResult<'a> {
    pub limit: &'a CompiledLimit,
    pub claim: &'a Claim,
    pub reading: &'a Reading,
}

impl ClaimResult<'_> {
    pub(super) fn is_adaptive(&self) -> bool {
        self.limit.config.policy.adaptive_min.is_some()
    }

    /// A shadow limit binds nobody, and an adaptive one follows the upstream and not the client.
    pub(super) fn is_clients_budget(&self) -> bool {
        !self.limit.config.policy.shadow && !self.is_adaptive()
    }

    /// Why the request got no slot, if this limit refused it one.
    pub(super) fn shed(&self) -> Option<Shed> {
        let lacks_slot = self.reading.refuses() && matches!(self.limit.config.budget, Budget::Concurrency(_));
        lacks_slot.then(|| self.reading.shed.unwrap_or(Shed::NoSlot))
    }
}

/// What to do with a request.
pub enum Action {
    Admit,
    /// It is over a limit, whose `on_limit` sends it to this upstream.
    Divert(usize),
    /// Answer with the [`Responder`](super::Responder)'s reply.
    TurnAway,
}

impl<'a> Decision<'a> {
    /// Charges every claim or none, and waits out any queue.
    pub async fn ask(
        limiter: &Limiter,
        limits: &'a [CompiledLimit],
        mut claims: Claims,
        caller: Caller,
    ) -> Self {
        assign_plans(limiter, limits, &mut claims);
        let answer = if claims.is_empty() {
            limit::Decision {
                outcome: Outcome::Admitted,
                readings: SmallVec::new(),
                charges: Charges::default(),
            }
        } else if claims.iter().any(|claim| claim.precedence.is_some()) {
            Box::pin(queue(limiter, limits, &claims, caller, false)).await
        } else if let [only] = claims[..] {
            limiter.acquire_for(&[only.with_rule(limits)], caller).await
        } else {
            limiter.acquire_for(&with_rules(limits, &claims), caller).await
        };
        Self::new(limits, claims, answer)
    }

    /// The same, for the first of two rounds: see [`Reserved`](super::Reserved).
    pub async fn reserve(
        limiter: &Limiter,
        limits: &'a [CompiledLimit],
        mut claims: Claims,
        caller: Caller,
    ) -> Self {
        if claims.is_empty() {
            return Self::ask(limiter, limits, claims, caller).await;
        }
        assign_plans(limiter, limits, &mut claims);
        let answer = Box::pin(queue(limiter, limits, &claims, caller, true)).await;
        Self::new(limits, claims, answer)
    }

    /// Takes in the results of an `earlier` round.
    pub(super) fn put_after(&mut self, earlier: &Self) {
        self.claims.insert_from_slice(0, &earlier.claims);
        self.readings.insert_from_slice(0, &earlier.readings);
    }

    /// Like [`ask`](Self::ask), counting in this process alone and never waiting.
    pub fn in_memory(limiter: &Limiter, limits: &'a [CompiledLimit], mut claims: Claims) -> Self {
        assign_plans(limiter, limits, &mut claims);
        let answer = limiter.decide_in_memory(&with_rules(limits, &claims));
        Self::new(limits, claims, answer)
    }

    /// Of several claims on one limit, the one nearest to refusal speaks for that limit.
    #[inline]
    pub fn new(limits: &'a [CompiledLimit], mut claims: Claims, answer: limit::Decision) -> Self {
        let limit::Decision { outcome, mut readings, charges } = answer;
        let reservation = Reservation::new(charges, &claims, &readings, limits);
        let tightness = |reading: &Reading| {
            let is_over = matches!(reading.verdict, Verdict::Refused | Verdict::ShadowRefused);
            (is_over, reading.wait, Reverse(reading.remaining))
        };
        for at in (1..readings.len()).rev() {
            if claims[at].limit == claims[at - 1].limit {
                let looser =
                    if tightness(&readings[at]) > tightness(&readings[at - 1]) { at - 1 } else { at };
                claims.remove(looser);
                readings.remove(looser);
            }
        }
        Self { limits, outcome, claims, readings, reservation }
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    pub fn action(&self) -> Action {
        match self.outcome() {
            Outcome::Admitted => Action::Admit,
            Outcome::Refused if let Some(&Target::Upstream(other)) = self.on_limit() => Action::Divert(other),
            _ => Action::TurnAway,
        }
    }

    /// One for each limit, in order.
    pub fn results(&self) -> impl Iterator<Item = ClaimResult<'_>> {
        let pairs = self.claims.iter().zip(&self.readings);
        pairs.map(|(claim, reading)| ClaimResult { limit: &self.limits[claim.limit], claim, reading })
    }

    pub(super) fn refusals(&self) -> impl Iterator<Item = ClaimResult<'_>> {
        self.results().filter(|result| result.reading.refuses())
    }

    /// Of the client's budgets, the refusal with the longest wait, or else the one with the fewest such
    /// requests left.
    pub(super) fn tightest(&self) -> Option<ClaimResult<'_>> {
        let enforced = self.results().filter(ClaimResult::is_clients_budget);
        enforced.min_by_key(|ClaimResult { limit, claim, reading }| match reading.refuses() {
            true => (None, Reverse(reading.wait)),
            false if limit.plans[claim.plan].rule.paces() => (Some(u64::MAX), Reverse(0)),
            false => (Some(reading.remaining / claim.cost), Reverse(reading.reset)),
        })
    }

    /// What takes the place of a 429. There is none unless every limit that refused offers one.
    pub(super) fn on_limit(&self) -> Option<&Target> {
        let mut offers = self.refusals().map(|result| result.limit.config.on_limit.as_ref());
        let first = offers.next()??;
        offers.all(|offer| offer.is_some()).then_some(first)
    }

    /// Makes a limit's figures show the `amount` that it settled at, in place of its reservation.
    pub fn settled(&mut self, limit: usize, amount: u64) {
        for (claim, reading) in self.claims.iter().zip(&mut self.readings).filter(|it| it.0.limit == limit) {
            reading.remaining = (reading.remaining + claim.cost).saturating_sub(amount);
        }
    }

    /// Takes what the request holds, to be kept for as long as it runs.
    pub fn take_reservation(&mut self) -> Reservation {
        std::mem::take(&mut self.reservation)
    }
}

async fn queue(
    limiter: &Limiter,
    limits: &[CompiledLimit],
    claims: &[Claim],
    caller: Caller,
    only_reserves: bool,
) -> limit::Decision {
    let precedences: SmallVec<[_; 2]> = claims.iter().map(|claim| claim.precedence).collect();
    limiter.queue_for(&with_rules(limits, claims), &precedences, caller, only_reserves).await
}

/// Moves each claim to the plan that an operator has put its client on, if any, and fits its cost to its plan.
#[inline]
pub fn assign_plans<'c>(
    limiter: &Limiter,
    limits: &[CompiledLimit],
    claims: impl IntoIterator<Item = &'c mut Claim>,
) {
    for claim in claims {
        let limit = &limits[claim.limit];
        if limit.plans.len() > 1 {
            let assigned = limiter
                .assignments
                .find(&limit.config.name, claim.client, |it| limit.plan_named(it.plan.as_deref()?));
            claim.plan = assigned.flatten().unwrap_or(claim.plan);
        }
        claim.cost = limit.cost_of(claim);
    }
}

fn with_rules<'a>(limits: &'a [CompiledLimit], claims: &[Claim]) -> SmallVec<[limit::Claim<'a>; 2]> {
    claims.iter().map(|claim| claim.with_rule(limits)).collect()
}
