//! Turning what the store observed into readings, charges and leases.
//!
//! The store returns each state as it judged it. Repeating the step on that copy gives the figures for
//! the client, and leaves a copy of what the store now holds.

use std::sync::Arc;

use parking_lot::Mutex;

use super::cached::{Cached, Heard};
use super::job::{Job, Then, Trip, Unanswered};
use super::lease::Lease;
use super::losses::Losses;
use super::remote::Remote;
use super::reports::Reports;
use super::slots::Slots;
use super::store::{Action, Observed, Op};
use crate::clock::Micros;
use crate::limit::algorithm::{Purpose, Receipt};
use crate::limit::charge::{Charge, Taken};
use crate::limit::reading::Reading;
use crate::limit::rule::{Claim, Shape};

pub struct Replies {
    pub remote: Arc<Remote>,
    pub slots: Arc<Slots>,
    pub reports: Reports,
    pub losses: Losses,
    leases: Mutex<Vec<Arc<Lease>>>,
}

/// The store judged a state that it had lost part of, so its answer does not count.
struct Lost;

impl Replies {
    pub fn new(remote: Arc<Remote>) -> Self {
        let slots = Arc::new(Slots::new(remote.clone()));
        let reports = Reports::new(remote.clone());
        Self { remote, slots, reports, losses: Losses::default(), leases: Mutex::default() }
    }

    /// Makes it quicker to take in the answers to these ops.
    pub fn prepare_for(&self, ops: &[Op]) {
        if ops.len() > 1 {
            let ids = Vec::from_iter(ops.iter().flat_map(|op| &op.claims).map(|it| it.borrow().state_id()));
            self.remote.cache.preload(&ids, Cached::useful_until);
        }
    }

    /// Takes one `Observed` for each of the job's claims.
    pub fn answered(&self, job: Job, observed: &mut impl Iterator<Item = Observed>, trip: Trip) {
        let Job { op, mut then } = job;
        let observed = op.claims.iter().map(|claim| claim.borrow()).zip(observed);
        let compare = matches!(then, Then::Compare) || matches!(op.action, Action::Take { .. });
        match &mut then {
            Then::Ignore => observed.for_each(drop),
            Then::Compare | Then::Replace => {
                observed.for_each(|(claim, observed)| drop(self.read(&op, claim, observed, trip, compare)));
            }
            Then::OpenLease => observed.for_each(|(claim, observed)| {
                let block = self.read(&op, claim, observed, trip, compare).ok().and_then(|(_, block)| block);
                self.open_lease(claim, block.map(|(block, receipt)| Lease::new(block, receipt, trip)));
            }),
            Then::Answer(waiter) => {
                let (mut taken, mut lost) = (Taken::new(), None);
                for (index, (claim, observed)) in observed.enumerate() {
                    match self.read(&op, claim, observed, trip, compare) {
                        Ok((reading, charge)) => taken.push((reading, charge.map(|(charge, _)| charge))),
                        Err(Lost) => lost = Some(index),
                    }
                }
                let Some(lost) = lost else { return waiter.answer(Ok(taken)) };
                // The check goes again, behind what was put back and given back.
                drop(taken);
                let backlog = self.remote.backlog_of(op.claims[lost].client);
                let ticket = self.remote.new_ticket();
                let patience = waiter.deadline.saturating_sub(trip.waited_until);
                backlog.push_check(Job { op: Op { ticket, ..op }, then }, patience, false);
            }
        }
    }

    /// For a job that did not run.
    pub fn not_run(&self, mut job: Job, why: Unanswered) {
        let claim = job.op.claims[0].borrow();
        match &mut job.then {
            Then::Answer(waiter) => waiter.answer(Err(why)),
            Then::OpenLease => self.open_lease(claim, None),
            _ => {
                if job.must_run() {
                    self.remote.backlog_of(claim.client).postpone(job);
                }
            }
        }
    }

    fn read(
        &self,
        op: &Op,
        claim: Claim<'_>,
        mut observed: Observed,
        trip: Trip,
        compare: bool,
    ) -> Result<(Reading, Option<(Charge, Receipt)>), Lost> {
        let (remote, rule, purpose, now) = (&self.remote, claim.rule, op.purpose(), trip.received);
        observed.state.advance(rule, observed.now);
        // Slots come and go unannounced, so they are not cached.
        if rule.shape == Shape::Slots {
            let (reading, receipt) = observed.replay(claim, purpose);
            return Ok((
                reading,
                receipt.map(|receipt| (self.slots.hold(claim, op.ticket, reading, trip), receipt)),
            ));
        }
        let is_take = matches!(op.action, Action::Take { .. });
        let is_use = matches!(op.action, Action::Add { until: None });
        let (missing, reading, receipt) = remote.cached(claim, now, |entry| {
            let missing = compare.then(|| entry.value.lost_by(rule, &observed, now)).flatten();
            let (reading, receipt) =
                observed.replay(if is_take { claim } else { Claim { cost: 1, ..claim } }, purpose);
            if missing.is_some() {
                if entry.value.begin_restoring(now) {
                    self.losses.note();
                    remote.push_additions(claim, entry.value.restoration(true, now));
                }
                return (missing, reading, receipt);
            }
            // A block that does not fit, or a turn that cannot be waited for, is no refusal of the client.
            let verdict = Some(reading).filter(|_| matches!(purpose, Purpose::Spend | Purpose::Reserve));
            let heard = Heard { claim, observed, trip, is_charged: receipt.is_some() || is_use, verdict };
            if let Some(until) = entry.value.hear(heard, remote.store.replicas()) {
                remote.regulars.mark(claim.state_id(), until);
            }
            if purpose != Purpose::Lease || receipt.is_some() {
                entry.appraise(rule, now, &reading);
            }
            (None, entry.value.credited(rule, reading), receipt)
        });
        if is_use && rule.is_charged_as_used() {
            self.reports.answered(claim);
        }
        let open = |receipt| (Charge::new(remote.clone(), claim.to_owned(), receipt, op.ticket), receipt);
        let Some(missing) = missing else { return Ok((reading, receipt.map(open))) };
        // What the step charged stands in for as many of the lost permits, so fewer are put back.
        if let Some(receipt) = receipt {
            remote.push_settlement(claim, receipt, op.ticket, missing.min(claim.cost));
        }
        Err(Lost)
    }

    fn open_lease(&self, claim: Claim<'_>, lease: Option<Lease>) {
        let (lease, now) = (lease.map(Arc::new), self.remote.clock.now());
        self.remote.cache.update_existing(claim.state_id(), |entry| {
            entry.value.leases.get_or_insert_default().fetched(lease.as_ref(), now);
        });
        self.leases.lock().extend(lease);
    }

    /// Settles the leases that have ended by `moment`. Returns whether any are still open.
    pub fn close_leases(&self, moment: Micros) -> bool {
        let ended: Vec<_> = self.leases.lock().extract_if(.., |lease| lease.ends <= moment).collect();
        for lease in ended {
            self.remote.cache.update_existing(lease.state_id(), |entry| {
                entry.value.leases.iter_mut().for_each(|leases| leases.remove(&lease));
            });
            match Arc::try_unwrap(lease) {
                Ok(lease) => lease.close(),
                // A request that waits on another limit may still put its permit back.
                Err(in_use) => self.leases.lock().push(in_use),
            }
        }
        !self.leases.lock().is_empty()
    }
}
