//! Counting with the other replicas, for far less than a store call each request.
//!
//! Three things keep the count exact and the store idle: `batcher` sends checks in batches, `cached`
//! repeats a refusal without asking again, and `lease` spends permits that were paid for in advance.
//! `backlog` shares a busy store among addresses, `outage` carries on while it is away, and `losses`
//! puts back what it forgets.

mod affinity;
mod backlog;
mod batcher;
mod cached;
mod job;
mod lease;
mod losses;
#[cfg(test)]
pub(super) mod model;
mod outage;
mod outage_count;
mod regulars;
mod remote;
mod replies;
mod reports;
mod slots;
pub(super) mod store;
pub(super) mod threads;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use backlog::Backlog;
use batcher::{Activity, Batcher};
pub(super) use cached::Recall;
use job::{Job, Then, Waiter};
pub(super) use job::{Pending, Unanswered};
use lease::Fetch;
pub(super) use lease::can_lease;
use outage::Outage;
use remote::Remote;
use replies::Replies;
use store::{Action, Op, Store};

use super::adjustment::Adjustment;
use super::algorithm::Purpose;
use super::caller::Source;
use super::charge::{Charge, Ticket};
use super::pace::Grant;
use super::reading::Reading;
use super::rule::{Claim, Shape};
use crate::clock::{Clock, Micros, duration, micros};
use crate::fingerprint::Fingerprint;

pub(super) struct Fleet {
    remote: Arc<Remote>,
    replies: Arc<Replies>,
    outage: Arc<Outage>,
    activity: Activity,
    /// Dropping this ends the tasks.
    tasks: Mutex<JoinSet<()>>,
}

/// How to ask the store about some claims.
#[derive(Clone, Copy)]
pub(super) struct Check {
    pub purpose: Purpose,
    pub charge: bool,
    pub source: Source,
    /// How long the request has waited for the store already.
    pub waited: Duration,
    /// The request is refused whatever the answer, which could only lengthen its `Retry-After`.
    pub is_optional: bool,
}

impl Check {
    /// For the only claim of its request.
    pub fn lone(purpose: Purpose, source: Source) -> Self {
        Self { purpose, charge: purpose != Purpose::Look, source, waited: Duration::ZERO, is_optional: false }
    }
}

impl Fleet {
    /// Starts its tasks on the current tokio runtime.
    pub fn start(store: Arc<dyn Store>, max_keys: usize, clock: Clock) -> Self {
        let remote = Arc::new(Remote::new(store, max_keys, clock));
        let replies = Arc::new(Replies::new(remote.clone()));
        let (outage, activity) = (Arc::new(Outage::new(remote.clone())), Activity::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(upkeep::run(replies.clone(), outage.clone()));
        let fleet = Self { remote, replies, outage, activity, tasks: Mutex::new(tasks) };
        fleet.start_batchers(0);
        fleet
    }

    fn start_batchers(&self, thread: usize) {
        for shard in 0..self.remote.shards.len() {
            self.tasks
                .lock()
                .spawn(Batcher::new(self.replies.clone(), thread, shard).run(self.activity.clone()));
        }
    }

    pub fn add_thread(&self) {
        self.remote.threads.add(self.remote.shards.len()).into_iter().for_each(|it| self.start_batchers(it));
    }

    /// Waits a bounded time for the current thread's calls to end.
    pub async fn remove_thread(&self) {
        let (threads, deadline) = (&self.remote.threads, Instant::now() + 2 * self.remote.store.timeout());
        threads.keep_only_first();
        let backlogs = threads.own_backlogs();
        while backlogs.iter().any(|backlog| !backlog.is_idle()) && Instant::now() < deadline {
            backlogs.iter().for_each(Backlog::wake);
            sleep(Duration::from_millis(2)).await;
        }
    }

    pub fn gather_during(&self, activity: fn() -> u64) {
        let _ = self.activity.set(activity);
    }

    pub fn shard_of(&self, client: Fingerprint) -> usize {
        self.remote.store.shard_of(client)
    }

    /// Whether every shard is up, and has told the result of every call.
    pub fn is_whole(&self) -> bool {
        (0..self.remote.shards.len()).all(|shard| self.remote.is_up(shard))
    }

    pub fn lost_states(&self) -> u64 {
        self.replies.losses.count()
    }

    /// Whether `calls`, one after the other, are known to fit well into the timeout.
    pub fn has_time_for(&self, calls: usize) -> bool {
        let round_trip = || duration(self.remote.round_trip.load(Relaxed));
        calls <= 1
            || !round_trip().is_zero() && round_trip() * calls as u32 <= self.remote.store.timeout() / 4
    }

    /// Answers from this replica's own knowledge if it can. With `charge`, that may spend from a lease.
    #[inline]
    pub fn recall(&self, claim: Claim<'_>, now: Micros, charge: bool, is_final: bool) -> Recall {
        if claim.rule.shape == Shape::Slots {
            let spare = charge.then(|| self.replies.slots.take_spare(claim, now)).flatten();
            return spare.map_or(Recall::Unknown, |(reading, charge)| Recall::Leased(reading, Some(charge)));
        }
        if !self.remote.regulars.may_include(claim.state_id(), now) {
            return Recall::Unknown;
        }
        // A lease comes out of the first half of a budget, but what running requests use is charged beside it.
        let is_past_half = || self.replies.reports.used(claim) > claim.rule.capacity / 2;
        let charge = charge && !(claim.rule.is_charged_as_used() && is_past_half());
        let fetch = |Fetch { permits, is_urgent }| {
            let take = Action::Take { purpose: Purpose::Lease, charge: true };
            let backlog =
                self.remote.push(take, Claim { cost: permits, ..claim }, Ticket::default(), Then::OpenLease);
            if is_urgent {
                backlog.wake();
            }
        };
        let cache = &self.remote.cache;
        cache
            .update_existing(claim.state_id(), |entry| {
                entry.value.recall(claim, now, (charge, is_final), fetch)
            })
            .unwrap_or(Recall::Unknown)
    }

    /// Queues a check of claims that share a shard.
    pub fn ask<'a>(&self, shard: usize, claims: impl Iterator<Item = Claim<'a>>, check: Check) -> Pending {
        self.queue(shard, Action::Take { purpose: check.purpose, charge: check.charge }, claims, check)
    }

    fn queue<'a>(
        &self,
        shard: usize,
        action: Action,
        claims: impl Iterator<Item = Claim<'a>>,
        check: Check,
    ) -> Pending {
        let (mut waiter, pending) = Waiter::new(check.source);
        if !self.remote.is_up(shard) {
            waiter.answer(Err(Unanswered::Away));
            return pending;
        }
        let catch_up = |&claim: &Claim<'_>| {
            self.outage.repay(claim);
            if claim.rule.is_charged_as_used() {
                self.replies.reports.send_for(claim);
            }
        };
        let claims = claims.inspect(catch_up).map(Claim::to_owned).collect();
        let mut op = Op { action, claims, ticket: Ticket::default() };
        if op.claims.iter().any(|claim| claim.rule.has_set()) {
            op.ticket = self.remote.new_ticket();
        }
        let patience = self.remote.store.timeout().saturating_sub(check.waited);
        // A check has to follow the end of that client's last request, and what it owes from an outage.
        let (threads, is_repaying) = (&self.remote.threads, self.outage.has_debtors());
        let in_order = op
            .claims
            .iter()
            .find(|claim| is_repaying || claim.rule.settles_late() || claim.rule.is_charged_as_used());
        let backlog =
            &threads.backlogs(in_order.map_or(threads.current(), |claim| threads.of(claim.client)))[shard];
        backlog.push_check(Job { op, then: Then::Answer(waiter) }, patience, check.is_optional);
        pending
    }

    /// Charges what a running request has used, whatever is left.
    pub fn add(&self, claim: Claim<'_>) {
        if self.is_up_for(claim) { self.replies.reports.add(claim) } else { self.outage.add(claim) }
    }

    /// Charges as much of the claim as its bucket lets pass now.
    pub fn grant(&self, claim: Claim<'_>) -> Grant {
        if self.is_up_for(claim) { self.replies.reports.grant(claim) } else { self.outage.grant(claim) }
    }

    fn is_up_for(&self, claim: Claim<'_>) -> bool {
        self.remote.is_up(self.shard_of(claim.client))
    }

    pub fn take_in_outage(
        &self,
        claim: Claim<'_>,
        purpose: Purpose,
        charge: bool,
    ) -> (Reading, Option<Charge>) {
        match claim.rule.shape {
            Shape::Slots => self.replies.slots.take_in_outage(claim, charge),
            _ => self.outage.take(claim, purpose, charge),
        }
    }

    /// Returns the claim's reading after the change, or `None` if the store did not answer.
    pub async fn adjust(&self, claim: Claim<'_>, adjustment: Adjustment) -> Option<Reading> {
        let purpose = Purpose::Look;
        let action = match adjustment {
            Adjustment::Look => Action::Take { purpose, charge: false },
            Adjustment::Charge(permits) => {
                self.remote.push_additions(claim, vec![(Action::Add { until: None }, permits)]);
                Action::Take { purpose, charge: false }
            }
            Adjustment::Reset => Action::Reset,
            Adjustment::Ban(span) => Action::Ban(micros(span)),
            Adjustment::Unban => Action::Ban(0),
        };
        let check = Check::lone(purpose, None);
        let taken = self.queue(self.shard_of(claim.client), action, [claim].into_iter(), check).await;
        taken.ok()?.first().map(|(reading, _)| *reading)
    }

    /// Returns every lease and slot, reports what is owed, and waits a bounded time for that to land.
    pub async fn give_everything_back(&self) {
        let deadline = Instant::now() + 4 * self.remote.store.timeout();
        self.replies.slots.release_all();
        self.replies.reports.send_due(Micros::MAX);
        while Instant::now() < deadline {
            let has_leases = self.replies.close_leases(Micros::MAX);
            self.outage.repay_some();
            let owes = self.outage.has_debtors() && self.is_whole();
            if !self.remote.flush() && !has_leases && !owes {
                return;
            }
            sleep(Duration::from_millis(2)).await;
        }
    }
}
