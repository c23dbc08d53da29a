//! What this replica last heard about a client, and what that is good for.
//!
//! A budget that is empty stays empty until a known time, whatever other replicas do. So a refusal can
//! be repeated here, unless something may be given back. It is checked again within a second, which is
//! how a reset gets through. And a count only falls with time, unless the store marks it as lowered. So
//! a lower count without that mark shows that the store has lost data.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::affinity::{Affinity, Sighting};
use super::job::Trip;
use super::lease::{Fetch, Leases, can_lease};
use super::outage_count::OutageCount;
use super::store::{Action, Observed, Restore};
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::config::OnStoreFailure;
use crate::limit::algorithm::{Purpose, Receipt, State, Terms};
use crate::limit::charge::{Charge, Ticket};
use crate::limit::reading::Reading;
use crate::limit::rule::{Claim, Rule, Shape};

const TRUST: Micros = 900 * MILLISECOND;

pub struct Cached {
    pub rule: Arc<Rule>,
    state: State,
    /// The state's clock less this replica's. It errs low, so a wait is never too short.
    pub clock_offset: Micros,
    /// On the state's clock. Zero if the store was never heard.
    heard_at: Micros,
    trusted_until: Micros,
    /// What was held when the state was heard. It may have come back, even if its hold has run out.
    unsettled: u64,
    /// The store refused a request that fits only while fewer than this many permits are used.
    refused_below: Option<NonZeroU64>,
    /// Until then, what the store lost is on its way back.
    restoring_until: Micros,
    affinity: Affinity,
    /// Only a client that comes back quickly has any.
    pub leases: Option<Box<Leases>>,
    pub outage: Option<Box<OutageCount>>,
}

pub enum Recall {
    /// Charged to a lease.
    Leased(Reading, Option<Charge>),
    Refused(Reading),
    /// Recent enough to leave out of a Retry-After, but never enough to admit.
    HadRoom(Reading),
    Unknown,
}

/// One claim's part of a reply, after it has been [replayed](Observed::replay).
pub struct Heard<'a> {
    pub claim: Claim<'a>,
    pub observed: Observed,
    pub trip: Trip,
    pub is_charged: bool,
    /// The reading, if the store judged a request.
    pub verdict: Option<Reading>,
}

impl Cached {
    pub fn new(rule: &Arc<Rule>, clock_offset: Micros) -> Self {
        Self {
            rule: rule.clone(),
            state: State::new(rule),
            clock_offset,
            heard_at: 0,
            trusted_until: 0,
            unsettled: 0,
            refused_below: None,
            restoring_until: 0,
            affinity: Affinity::default(),
            leases: None,
            outage: None,
        }
    }

    /// Answers without the store if it can. With `charge` that may spend from a lease, and ask for the
    /// next one through `fetch`. A charge that `is_final` needs no guard.
    #[inline]
    pub fn recall(
        &mut self,
        claim: Claim<'_>,
        now: Micros,
        (charge, is_final): (bool, bool),
        fetch: impl FnOnce(Fetch),
    ) -> Recall {
        if now >= self.trusted_until {
            return Recall::Unknown;
        }
        let (rule, state_now) = (claim.rule, now + self.clock_offset);
        self.state.advance(rule, state_now);
        let is_refused = self.refused_below.is_some() || self.state.banned_until > state_now;
        if charge && !is_refused && can_lease(rule) {
            let leases = self.leases.get_or_insert_default();
            let guard = |lease| Charge::new(lease, claim.to_owned(), Receipt::default(), Ticket::default());
            let leased = leases.spend(claim, now).map(|lease| (!is_final).then(|| guard(lease.clone())));
            leases.next_fetch(claim, || self.state.used(rule), now).map(fetch);
            if let Some(charge) = leased {
                let mut reading = Reading::default();
                self.state.measure(rule, state_now, &mut reading);
                return Recall::Leased(self.credited(rule, reading), charge);
            }
        }
        let reading = self.state.judge(&Terms::of(rule, Purpose::Look), claim.cost, state_now);
        // Only the store can start a ban.
        let is_complete = rule.ban == 0 || reading.banned;
        if reading.has_room() {
            Recall::HadRoom(self.credited(rule, reading))
        } else if is_complete && self.repeats_refusal(claim) {
            Recall::Refused(reading)
        } else {
            Recall::Unknown
        }
    }

    fn repeats_refusal(&self, claim: Claim<'_>) -> bool {
        // A log is cached as a digest, which is exact only for the cost that it was made for.
        let costs_more = |refused| fits_below(claim) < refused && claim.rule.shape != Shape::Log;
        self.refused_below.is_some_and(|refused| fits_below(claim) == refused || costs_more(refused))
    }

    /// The store counts our unspent permits as used, but to the client they remain.
    pub fn credited(&self, rule: &Rule, mut reading: Reading) -> Reading {
        if let Some(leases) = self.leases.as_ref().filter(|_| reading.has_room()) {
            reading.remaining = (reading.remaining + leases.left()).min(rule.capacity);
            reading.used = reading.used.saturating_sub(leases.left());
        }
        reading
    }

    /// Becomes a copy of what the store holds. For a regular, returns until when that can be recalled.
    pub fn hear(&mut self, heard: Heard<'_>, replicas: u64) -> Option<Micros> {
        let Heard { claim, observed, trip, .. } = heard;
        if self.is_newer_than(&observed) {
            return None;
        }
        let is_back_soon = trip.sent < self.trusted_until || self.leases.is_some();
        let (rule, used) = (claim.rule, observed.state.used(claim.rule));
        self.state.advance(rule, observed.now);
        let sighting = Sighting {
            now: observed.now,
            used: (self.state.used(rule), used),
            charged: if heard.is_charged { claim.cost } else { 0 },
            is_lasting: used > observed.state.held,
            was_written_by_others: observed.written_at > self.heard_at,
            is_new_generation: observed.written_at == 0 || observed.state.born != self.state.born,
        };
        self.affinity.note(rule, replicas, sighting);

        let is_final =
            |reading: &Reading| !reading.has_room() && (observed.state.held == 0 || reading.banned);
        let refusal = heard.verdict.filter(is_final);
        self.refused_below = refusal.map(|_| fits_below(claim));
        self.trusted_until = trip.sent + refusal.map_or(TRUST, |reading| reading.wait.min(TRUST));
        (self.heard_at, self.clock_offset) = (observed.now, observed.now - trip.received);
        (self.unsettled, self.state, self.restoring_until) = (observed.state.held, observed.state, 0);
        self.outage.take_if(|outage| !outage.owes(rule));
        if !Arc::ptr_eq(&self.rule, rule) {
            self.rule = rule.clone();
        }
        let is_refused = refusal.is_some() || self.state.banned_until > self.heard_at;
        (is_back_soon || is_refused).then_some(self.trusted_until)
    }

    /// A redirect can let one call overtake another. A longer way back is the store's clock being set.
    fn is_newer_than(&self, observed: &Observed) -> bool {
        (1..SECOND).contains(&(self.heard_at - observed.now))
    }

    /// Applies the end of a charge that the store took, ahead of its reply.
    pub fn settle(&mut self, claim: Claim<'_>, receipt: Receipt, amount: u64, now: Micros) {
        let (rule, now, refund) = (claim.rule, now + self.clock_offset, claim.cost.saturating_sub(amount));
        self.state.advance(rule, now);
        let before = self.state.used(rule);
        self.state.refund(rule, receipt, refund, now);
        let after = self.state.used(rule);
        let not_refunded = refund.saturating_sub(before.saturating_sub(after));
        self.unsettled = (self.unsettled + not_refunded).saturating_sub(receipt.held);
        self.affinity.count(rule, now, (before, after), -(refund as f64));
        self.refused_below = None;
        if let Some(outage) = &mut self.outage {
            outage.estimate.advance(rule, now);
            outage.estimate.settle(rule, receipt, claim.cost, amount, now);
        }
    }

    /// If the store has lost a count or a ban since it was last heard, returns how many permits are missing.
    pub fn lost_by(&mut self, rule: &Rule, found: &Observed, now: Micros) -> Option<u64> {
        let mark = found.state.banned_until;
        if self.heard_at == 0 || mark > self.heard_at || mark == found.now || self.is_newer_than(found) {
            return None;
        }
        let now = found.now.max(now + self.clock_offset);
        self.state.advance(rule, now);
        let is_other_state =
            found.state.born != self.state.born || found.written_at < self.affinity.last_charge;
        let missing = match is_other_state || is_exact(rule) {
            true => self.surely_used().saturating_sub(found.state.used(rule)),
            false => 0,
        };
        (missing > 0 || self.state.banned_until > now).then_some(missing)
    }

    /// Returns false if what was lost is already on its way back.
    pub fn begin_restoring(&mut self, now: Micros) -> bool {
        let is_new = self.restoring_until <= now;
        if is_new {
            self.restoring_until = now + SECOND;
        }
        is_new
    }

    /// The actions, each with its amount, that put back what was heard. They change nothing in a state
    /// that is intact, so they can also be sent when it `is_lost` only perhaps.
    pub fn restoration(&mut self, is_lost: bool, now: Micros) -> Vec<(Action, u64)> {
        let (rule, heard_at) = (&*self.rule, self.heard_at);
        self.state.advance(rule, now + self.clock_offset);
        let intact_born = (!is_lost && !is_exact(rule)).then_some(self.state.born);
        let (surely_used, mut so_far, mut actions) = (self.surely_used(), 0, Vec::new());
        // Newest first, since those are what a failover loses.
        for (permits, returns) in self.state.charges(rule).into_iter().rev() {
            let permits = permits.min(surely_used - so_far);
            so_far += permits;
            // An intact state can have less than the whole count by then, as older permits return.
            let total = if is_lost { surely_used } else { so_far };
            if permits > 0 {
                actions.push((Action::Restore(Restore { returns, total, heard_at, intact_born }), permits));
            }
        }
        let until = self.state.banned_until - self.clock_offset;
        actions.extend((until > now).then_some((Action::RestoreBan { until, heard_at: Some(heard_at) }, 1)));
        actions
    }

    /// What was in use when the store was last heard, and has not returned since.
    pub fn used(&mut self, rule: &Rule, now: Micros) -> u64 {
        self.state.advance(rule, now + self.clock_offset);
        self.state.used(rule)
    }

    fn surely_used(&self) -> u64 {
        self.state.used(&self.rule).saturating_sub(self.unsettled)
    }

    /// Whether the store was heard at `moment` or later, and should still hold something at `now`.
    pub fn was_heard_since(&self, moment: Micros, now: Micros) -> bool {
        let is_alive = self.state.expires_at(&self.rule) - self.clock_offset > now;
        self.heard_at > 0 && self.heard_at - self.clock_offset >= moment && is_alive
    }

    /// The count for an outage that began at `start`, and how many permits are known to be in use.
    pub fn in_outage(
        &mut self,
        rule: &Rule,
        replicas: u64,
        start: Micros,
        now: Micros,
    ) -> (&mut OutageCount, u64) {
        let (start, now) = (start + self.clock_offset, now + self.clock_offset);
        let outage = self.outage.get_or_insert_with(|| {
            self.state.advance(rule, start.max(self.heard_at));
            let weight = match rule.policy().on_store_failure {
                OnStoreFailure::Share => self.affinity.weight(rule, replicas, start, self.state.used(rule)),
                _ => 1.0,
            };
            Box::new(OutageCount::new(rule, &self.state, weight, now))
        });
        self.state.advance(rule, now);
        (outage, self.state.used(rule).saturating_sub(self.unsettled))
    }

    /// When, on this replica's clock, there is nothing left to remember.
    pub fn useful_until(&self) -> Micros {
        let rule = &*self.rule;
        let mut until = self.outage.as_ref().map_or(&self.state, |outage| &outage.estimate).expires_at(rule);
        if self.affinity.has_pace(rule) {
            until = until.max(self.heard_at + rule.renewal(self.heard_at));
        }
        self.trusted_until.max(until - self.clock_offset)
    }
}

fn fits_below(claim: Claim<'_>) -> NonZeroU64 {
    NonZeroU64::MIN.saturating_add(claim.rule.capacity.saturating_sub(claim.cost))
}

/// Whether a cached count falls just as the store's does. A log is cached as a digest, and a bucket may
/// be drained by another plan's rate.
fn is_exact(rule: &Rule) -> bool {
    !matches!(rule.shape, Shape::Log | Shape::Bucket)
}
