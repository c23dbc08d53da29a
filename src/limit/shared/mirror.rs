//! What this replica last heard about a client, and when that is enough to answer without asking.
//!
//! A budget that is empty stays empty until a known time, whatever other replicas do. So a refusal
//! can be repeated here, unless something may be given back. It is checked again within a second,
//! which is how a reset gets through.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::call::Trip;
use super::lease::{Leases, can_lease};
use super::{Fleet, Lease, Seen};
use crate::clock::{MILLISECOND, Micros};
use crate::limit::Reading;
use crate::limit::algorithm::{Purpose, State};
use crate::limit::memory::Item;
use crate::limit::rule::{Claim, Rule, Shape};
use crate::limit::table::Entry;

const TRUST: Micros = 900 * MILLISECOND;

#[derive(Default)]
pub struct Mirror {
    /// The state's clock less this replica's. It errs low, so a wait is never too short.
    pub clock_offset: Micros,
    trusted_until: Micros,
    /// The store's count of data losses when this was heard.
    pub(super) data_losses: u64,
    /// The store refused a request that fits only while fewer than this many permits are used.
    refused_below: Option<NonZeroU64>,
    /// Only a client that comes back quickly has any.
    pub(super) leases: Option<Box<Leases>>,
    /// What was admitted while the store was away, on this replica's clock.
    pub(super) owed: Option<Box<State>>,
}

pub enum Recall {
    /// Charged to a lease, which is returned if the charge must be revocable.
    Leased(Reading, Option<Arc<Lease>>),
    Refused(Reading),
    /// Recent enough to leave out of a Retry-After, but never enough to admit.
    HadRoom(Reading),
    Unknown,
}

impl Mirror {
    pub fn useful_until(&self) -> Micros {
        self.trusted_until
    }

    pub fn forget_refusal(&mut self) {
        self.refused_below = None;
    }

    fn repeats_refusal(&self, claim: Claim<'_>) -> bool {
        // A log's mirror is a digest, exact only for the cost that it was made for.
        let costs_more = |refused| fits_below(claim) < refused && claim.rule.shape != Shape::Log;
        self.refused_below.is_some_and(|refused| fits_below(claim) == refused || costs_more(refused))
    }

    /// The store counts our unspent permits as used, but to the client they remain.
    fn credit(&self, rule: &Rule, reading: &mut Reading) {
        if let Some(leases) = self.leases.as_ref().filter(|_| reading.has_room()) {
            reading.remaining = (reading.remaining + leases.left()).min(rule.capacity);
        }
    }
}

fn fits_below(claim: Claim<'_>) -> NonZeroU64 {
    NonZeroU64::MIN.saturating_add(claim.rule.capacity.saturating_sub(claim.cost))
}

impl Entry {
    /// Makes this a copy of the store's state after the step that gave `item`.
    pub(super) fn hear(&mut self, item: &mut Item<'_>, seen: Seen, trip: Trip, is_take: bool) -> &mut Mirror {
        let mirror = self.mirror.get_or_insert_default();
        // A late reply knows nothing of what was admitted here since.
        if mirror.owed.is_none() {
            let refused = is_take && !item.reading.has_room();
            let is_final = refused && (seen.state.held == 0 || item.reading.banned);
            mirror.refused_below = is_final.then(|| fits_below(item.claim));
            mirror.trusted_until = trip.sent + if is_final { item.reading.wait.min(TRUST) } else { TRUST };
            mirror.clock_offset = seen.now - trip.received;
            mirror.data_losses = trip.data_losses;
            self.state = seen.state;
        }
        mirror.credit(item.claim.rule, &mut item.reading);
        self.appraise(item.claim.rule, trip.received, &item.reading);
        self.mirror.get_or_insert_default()
    }
}

impl Fleet<'_> {
    /// Answers from this replica's own knowledge if it can. With `charge`, that may spend from a lease.
    pub fn recall(self, claim: Claim<'_>, now: Micros, charge: bool, revocable: bool) -> Recall {
        // Slots come and go unannounced, so they have no mirror.
        if claim.rule.shape == Shape::Slots {
            return Recall::Unknown;
        }
        let recall = self.core.table.update_existing(claim.address(), |entry| {
            let mirror = entry.mirror.as_deref_mut()?;
            if now >= mirror.trusted_until || mirror.owed.is_some() {
                return None;
            }
            let (state, state_now) = (&mut entry.state, now + mirror.clock_offset);
            state.advance(claim.rule, state_now);
            let is_refused = mirror.refused_below.is_some() || state.banned_until > state_now;
            if charge && !is_refused && can_lease(claim.rule) {
                let leases = mirror.leases.get_or_insert_default();
                let lease = leases.spend(claim, now).map(|lease| revocable.then(|| lease.clone()));
                self.top_up(claim, leases, state, now);
                if let Some(lease) = lease {
                    let mut reading = Reading::default();
                    state.measure(claim.rule, state_now, &mut reading);
                    mirror.credit(claim.rule, &mut reading);
                    return Some(Recall::Leased(reading, lease));
                }
            }
            let mut reading = state.judge(Item::new(claim).ask(Purpose::Look), state_now);
            if reading.has_room() {
                mirror.credit(claim.rule, &mut reading);
                return Some(Recall::HadRoom(reading));
            }
            // Only the store can start a ban.
            let is_complete = claim.rule.ban == 0 || reading.banned;
            (is_complete && mirror.repeats_refusal(claim)).then_some(Recall::Refused(reading))
        });
        recall.flatten().unwrap_or(Recall::Unknown)
    }
}
