//! Deciding while the store is away, and telling it afterwards.
//!
//! Counting carries on from each client's mirror, so an outage hands out no fresh budget. What is
//! admitted meanwhile is also kept apart as owed, and charged to the store once it is back.

use std::collections::VecDeque;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::call::Then;
use super::{Action, Failure, Fleet, Op, Taken, Target, Ticket};
use crate::clock::Micros;
use crate::config::OnStoreFailure;
use crate::limit::Reading;
use crate::limit::algorithm::{Purpose, Usage};
use crate::limit::memory::Item;
use crate::limit::permit::{Source, Stake};
use crate::limit::rule::{Claim, Shape};

/// Repayment pauses at this backlog, so that requests do not queue behind it.
const REPAY_BACKLOG: usize = 1024;

/// The clients that owe the store something. The amounts are in their mirrors.
#[derive(Default)]
pub(super) struct Ledger(Mutex<VecDeque<Target>>);

impl Fleet<'_> {
    /// Applies each rule's `on_store_failure`. Also returns whether one of them denies.
    pub fn take_in_outage<'c>(
        self,
        claims: impl Iterator<Item = Claim<'c>> + Clone,
        purpose: Purpose,
        charge: bool,
        failure: Failure,
    ) -> (Taken, bool) {
        let now = self.core.clock.now();
        let denies = |claim: Claim<'_>| {
            claim.rule.policy().on_store_failure == OnStoreFailure::Deny && !claim.rule.policy().shadow
        };
        let denied = claims.clone().any(denies);
        let mut counted: SmallVec<[_; 2]> =
            claims.clone().filter_map(|claim| self.weigh(claim).map(Item::new)).collect();
        let admitted = self.core.table.take(&mut counted, purpose, now, charge && !denied);

        let mut counted = counted.into_iter();
        let taken = claims.map(|claim| {
            let item = counted.as_slice().first().is_some_and(|item| item.claim.address() == claim.address());
            let item = item.then(|| counted.next()).flatten();
            let open = Reading { remaining: claim.rule.capacity, ..Reading::default() };
            let reading = item.map_or(open, |item| item.reading);
            let receipt = item.and_then(|item| item.receipt).unwrap_or_default();
            let charged = item.map_or(0, |item| item.claim.cost);
            let stake = (admitted && reading.has_room()).then(|| match claim.rule.shape {
                Shape::Slots => self.hold_slot(claim, self.ticket(claim), receipt, charged, now),
                _ => Stake::new(
                    self.core,
                    claim,
                    receipt,
                    Source::Outage { charged, owed: failure != Failure::InDoubt },
                ),
            });
            if reading.banned {
                // Nothing is owed but the news of the ban.
                self.owe(Claim { cost: 0, ..claim });
            }
            (reading, stake)
        });
        (taken.collect(), denied)
    }

    /// The claim as this replica counts it, if it does. One of N replicas counts each request N times.
    fn weigh<'c>(self, claim: Claim<'c>) -> Option<Claim<'c>> {
        match claim.rule.policy().on_store_failure {
            OnStoreFailure::Local => Some(claim),
            OnStoreFailure::Share => {
                let share = claim.cost.saturating_mul(self.shared.store.replicas());
                Some(Claim { cost: share.min(claim.rule.capacity).max(claim.cost), ..claim })
            }
            OnStoreFailure::Allow | OnStoreFailure::Deny => None,
        }
    }

    pub fn owe(self, claim: Claim<'_>) {
        self.owe_for(claim, None);
    }

    /// Notes a charge for the store. It `lasts` that long, or else as a charge made now would.
    pub(super) fn owe_for(self, claim: Claim<'_>, lasts: Option<Micros>) {
        let (rule, now) = (&**claim.rule, self.core.clock.now());
        let is_new = self.core.table.update(claim.address(), rule, now, |entry| {
            let state_now = entry.advance(rule, now);
            let lasts = lasts.unwrap_or_else(|| match &entry.state.usage {
                Usage::Counter(window) if window.used > 0 => window.ends - state_now,
                _ => rule.window_end(state_now) - state_now,
            });
            let mirror = entry.mirror.get_or_insert_default();
            let is_new = mirror.owed.is_none();
            let owed = mirror
                .owed
                .get_or_insert_with(|| Box::new(entry.state.sequel(rule, claim.cost, now - state_now)));
            owed.advance(rule, now);
            // `allow` admits without bound, but a client never owes more than a whole budget.
            if owed.used(rule) < rule.capacity || rule.gives_turns() {
                owed.backfill(rule, claim.cost, now + lasts);
            }
            let due = owed.expires_at(rule);
            entry.keep_until(due);
            is_new
        });
        if is_new {
            let mut debtors = self.shared.ledger.0.lock();
            if debtors.len() >= self.core.table.max_keys() {
                debtors.pop_front();
            }
            debtors.push_back(Target::new(claim, Ticket::default()));
        }
    }

    /// Queues what the store should know of this client before it judges them again: what they owe,
    /// and that they are spent, if it came back empty.
    pub(super) fn repay(self, claim: Claim<'_>) {
        let data_losses = self.shared.store.data_losses();
        let (rule, lane) = (&**claim.rule, self.lane(claim.client));
        let send = |action, cost, then| {
            lane.send_soon(Op::one(action, Claim { cost, ..claim }, self.ticket(claim)), then)
        };
        // Queued under the entry's lock, so that no request for this client can overtake it.
        self.core.table.update_existing(claim.address(), |entry| {
            let Some(mirror) = entry.mirror.as_deref_mut() else { return };
            let owed = mirror.owed.take();
            let was_lost = std::mem::replace(&mut mirror.data_losses, data_losses) != data_losses;
            if !was_lost && owed.is_none() {
                return;
            }
            let now = self.core.clock.now();
            let state_now = entry.advance(rule, now);
            if let Some(mut owed) = owed {
                owed.advance(rule, now);
                for (cost, until) in owed.charges(rule) {
                    send(Action::Backfill(until - now), cost, Then::OweAgain);
                }
                if entry.state.banned_until > state_now && rule.ban > 0 {
                    send(Action::Ban(entry.state.banned_until - state_now), 1, Then::Insist);
                }
            }
            // A share's copy counts requests several times over, and held permits may have gone back.
            let used = entry.state.used(rule);
            let is_exact = entry.state.held == 0 && rule.policy().on_store_failure != OnStoreFailure::Share;
            if was_lost && is_exact && used >= rule.capacity {
                for (cost, until) in entry.state.charges(rule) {
                    send(Action::Restore { lasts: until - state_now, used }, cost, Then::Nothing);
                }
            }
        });
    }

    pub(super) fn repay_some(self) {
        let mut debtors = self.shared.ledger.0.lock();
        for _ in 0..debtors.len().min(REPAY_BACKLOG) {
            let Some(debtor) = debtors.pop_front() else { break };
            let lane = self.lane_of(debtor.client);
            if self.shared.store.is_up(lane) && self.shared.lanes[lane].backlog() < REPAY_BACKLOG {
                self.repay(debtor.claim());
            } else {
                debtors.push_back(debtor);
            }
        }
    }
}
