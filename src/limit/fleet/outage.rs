//! Deciding while the store is away, and telling it afterwards what was admitted.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::backlog::BATCH;
use super::cached::Cached;
use super::job::Then;
use super::outage_count::{OutageCount, Reserved};
use super::remote::Remote;
use super::store::Action;
use crate::clock::Micros;
use crate::config::OnStoreFailure;
use crate::limit::algorithm::{Purpose, Receipt};
use crate::limit::charge::{Charge, Place, Ticket};
use crate::limit::pace::{self, Grant};
use crate::limit::reading::Reading;
use crate::limit::rule::{Claim, OwnedClaim};
use crate::limit::table::Entry;

pub struct Outage {
    remote: Arc<Remote>,
    /// The clients that owe the store something. The amounts are with their cached states.
    debtors: Mutex<VecDeque<OwnedClaim>>,
    has_debtors: AtomicBool,
}

/// Where one charge was taken.
struct OutageCharge {
    outage: Arc<Outage>,
    /// The reservation, and when the count that has it began.
    reserved: Option<(Reserved, Micros)>,
}

impl Outage {
    pub fn new(remote: Arc<Remote>) -> Self {
        Self { remote, debtors: Mutex::default(), has_debtors: AtomicBool::new(false) }
    }

    pub fn take(
        self: &Arc<Self>,
        claim: Claim<'_>,
        purpose: Purpose,
        charge: bool,
    ) -> (Reading, Option<Charge>) {
        let open = |reserved| {
            let place = Arc::new(OutageCharge { outage: self.clone(), reserved });
            Charge::new(place, claim.to_owned(), Receipt::default(), Ticket::default())
        };
        if matches!(claim.rule.policy().on_store_failure, OnStoreFailure::Allow | OnStoreFailure::Deny) {
            return (Reading::untouched(claim.rule.capacity), charge.then(|| open(None)));
        }
        let (reading, reserved) = self.count(claim, |count, known, now| {
            let (reading, reserved) = count.take(claim.rule, (claim.cost, known), purpose, charge, now);
            (Some(reading), reserved.map(|reserved| (reserved, count.began)))
        });
        (reading.unwrap_or_default(), reserved.map(|reserved| open(Some(reserved))))
    }

    /// Charges what a running request has used.
    pub fn add(&self, claim: Claim<'_>) {
        let reserved = (!allows_all(claim)).then(Reserved::default);
        self.count(claim, |count, _, now| (None, count.settle(claim.rule, reserved, claim.cost, now)));
    }

    /// Charges as much of the claim as this replica's share of a bucket lets pass now.
    pub fn grant(&self, claim: Claim<'_>) -> Grant {
        let used = self.count(claim, |count, _, now| {
            count.estimate.advance(claim.rule, now);
            (None, count.estimate.used(claim.rule))
        });
        let grant = if allows_all(claim) {
            Grant::Now(claim.cost)
        } else {
            pace::grant(claim.rule, used.1, claim.cost, 0)
        };
        if let Grant::Now(cost) = grant {
            self.add(Claim { cost, ..claim });
        }
        grant
    }

    /// Runs `step` on a client's count, with what is known to be in use and the time on its clock.
    fn count<T>(
        &self,
        claim: Claim<'_>,
        step: impl FnOnce(&mut OutageCount, u64, Micros) -> (Option<Reading>, T),
    ) -> (Option<Reading>, T) {
        let (remote, rule, now) = (&self.remote, claim.rule, self.remote.clock.now());
        let start = remote.shard(claim.client).up_until.load(Relaxed);
        let (is_new_debtor, result) = remote.cached(claim, now, |entry| {
            let state_now = now + entry.value.clock_offset;
            let (count, known) = entry.value.in_outage(rule, remote.store.replicas(), start, now);
            let owed_before = count.owes(rule);
            let result = step(count, known, state_now);
            let is_new_debtor = !owed_before && count.owes(rule);
            result.0.iter().for_each(|reading| entry.appraise(rule, now, reading));
            (is_new_debtor, result)
        });
        if is_new_debtor {
            let mut debtors = self.debtors.lock();
            if debtors.len() >= remote.cache.max_keys() {
                debtors.pop_front();
            }
            debtors.push_back(claim.to_owned());
            self.has_debtors.store(true, Relaxed);
        }
        result
    }

    /// Queues what a client owes, so that the store knows of it before it judges them again.
    #[inline]
    pub fn repay(&self, claim: Claim<'_>) {
        if self.has_debtors.load(Relaxed) {
            // It is queued under the entry's lock, so that no check for this client can overtake it.
            self.remote.cache.update_existing(claim.state_id(), |entry| self.queue_debt(claim, entry));
        }
    }

    fn queue_debt(&self, claim: Claim<'_>, entry: &mut Entry<Cached>) {
        let (cached, now) = (&mut entry.value, self.remote.clock.now());
        let offset = cached.clock_offset;
        let Some(count) = cached.outage.as_mut().filter(|count| count.owes(claim.rule)) else { return };
        let debt = count.take_debt(claim.rule, now + offset);
        // The store may have come back without its data, and what is owed goes on top of what it had.
        let mut actions = cached.restoration(false, now);
        if !actions.is_empty() {
            let look = Action::Take { purpose: Purpose::Look, charge: false };
            self.remote.push(look, Claim { cost: 1, ..claim }, Ticket::default(), Then::Compare);
        }
        let add = |(permits, until)| (Action::Add { until: Some(until - offset) }, permits);
        actions.extend(debt.charges.into_iter().map(add));
        let ban = |until| (Action::RestoreBan { until: until - offset, heard_at: None }, 1);
        actions.extend(debt.banned_until.map(ban));
        self.remote.push_additions(claim, actions);
    }

    /// Repays for clients that have not come back, a few batches at a time so that checks hardly wait.
    pub fn repay_some(&self) {
        let mut debtors = self.debtors.lock();
        for _ in 0..debtors.len().min(4 * BATCH) {
            let Some(debtor) = debtors.pop_front() else { break };
            let shard = self.remote.store.shard_of(debtor.client);
            if self.remote.is_up(shard) && self.remote.updates(shard) < 4 * BATCH {
                self.repay(debtor.borrow());
            } else {
                debtors.push_back(debtor);
            }
        }
        self.has_debtors.store(!debtors.is_empty(), Relaxed);
    }

    pub fn has_debtors(&self) -> bool {
        self.has_debtors.load(Relaxed)
    }
}

fn allows_all(claim: Claim<'_>) -> bool {
    claim.rule.policy().on_store_failure == OnStoreFailure::Allow
}

impl Place for OutageCharge {
    fn settle(&self, claim: Claim<'_>, _: Receipt, _: Ticket, amount: u64) {
        if self.reserved.is_none() && amount == 0 {
            return;
        }
        self.outage.count(claim, |count, _, now| {
            let reserved = self.reserved.filter(|&(_, began)| began == count.began);
            (None, count.settle(claim.rule, reserved.map(|(reserved, _)| reserved), amount, now))
        });
    }
}
