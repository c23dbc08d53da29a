//! The store as this replica reaches it: backlogs of jobs for each shard, and a cache of its answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use super::backlog::Backlog;
use super::cached::Cached;
use super::job::{Job, Then};
use super::regulars::Regulars;
use super::store::{Action, Op, Store};
use super::threads::Threads;
use crate::clock::{Clock, Micros};
use crate::config::MAX_LOG_COST;
use crate::fingerprint::Fingerprint;
use crate::limit::algorithm::Receipt;
use crate::limit::charge::{Place, Ticket};
use crate::limit::rule::{Claim, Shape};
use crate::limit::table::{Entry, Table};

pub struct Remote {
    pub clock: Clock,
    pub store: Arc<dyn Store>,
    pub shards: Box<[Shard]>,
    pub threads: Threads,
    pub cache: Table<Cached>,
    pub regulars: Regulars,
    /// Of the last call, or 0 before the first.
    pub round_trip: AtomicI64,
    next_ticket: AtomicU64,
}

#[derive(Default)]
pub struct Shard {
    /// A bit for each thread with a call that may or may not have run. Until that is known, the shard
    /// counts as away.
    pub doubts: AtomicU64,
    /// The last moment at which the shard is known to have been up, which is when an outage began.
    pub up_until: AtomicI64,
}

impl Remote {
    pub fn new(store: Arc<dyn Store>, max_keys: usize, clock: Clock) -> Self {
        Self {
            clock,
            shards: (0..store.shards()).map(|_| Shard::default()).collect(),
            threads: Threads::new(store.shards()),
            store,
            cache: Table::new(max_keys),
            regulars: Regulars::default(),
            round_trip: AtomicI64::new(0),
            next_ticket: AtomicU64::new(fastrand::u64(..1 << 52)),
        }
    }

    pub fn is_up(&self, shard: usize) -> bool {
        self.store.is_up(shard) && self.shards[shard].doubts.load(Relaxed) == 0
    }

    pub fn shard(&self, client: Fingerprint) -> &Shard {
        &self.shards[self.store.shard_of(client)]
    }

    /// Where a client's updates go, and the checks that must not overtake them.
    pub fn backlog_of(&self, client: Fingerprint) -> &Backlog {
        &self.threads.backlogs(self.threads.of(client))[self.store.shard_of(client)]
    }

    /// How many updates wait for a shard.
    pub fn updates(&self, shard: usize) -> usize {
        self.threads.on_shard(shard).map(Backlog::updates).sum()
    }

    pub fn new_ticket(&self) -> Ticket {
        Ticket(self.next_ticket.fetch_add(1, Relaxed))
    }

    /// Runs `change` on a client's cached state, which is made if it is missing.
    pub fn cached<T>(
        &self,
        claim: Claim<'_>,
        now: Micros,
        change: impl FnOnce(&mut Entry<Cached>) -> T,
    ) -> T {
        let new = || Cached::new(claim.rule, self.clock.date(now) - now);
        self.cache.update(claim.state_id(), now, new, |entry| {
            let result = change(entry);
            entry.keep_until = entry.value.useful_until();
            result
        })
    }

    /// Queues an update, and returns the backlog that has to be woken if it is urgent.
    pub fn push(&self, action: Action, claim: Claim<'_>, ticket: Ticket, then: Then) -> &Backlog {
        let backlog = self.backlog_of(claim.client);
        backlog.push_update(Job { op: Op::one(action, claim, ticket), then });
        backlog
    }

    /// Queues actions that add to a client's state, each with its amount, and caches the result.
    pub fn push_additions(&self, claim: Claim<'_>, actions: Vec<(Action, u64)>) {
        // A log writes each permit, so a large amount goes in parts that each keep the script short.
        let most = if claim.rule.shape == Shape::Log { MAX_LOG_COST } else { u64::MAX };
        let parts = actions.into_iter().flat_map(|(action, amount)| {
            (0..amount.div_ceil(most)).map(move |part| (action, most.min(amount - part * most)))
        });
        let mut parts = parts.peekable();
        while let Some((action, cost)) = parts.next() {
            let then = if parts.peek().is_some() { Then::Ignore } else { Then::Replace };
            self.push(action, Claim { cost, ..claim }, self.new_ticket(), then).wake();
        }
    }

    /// Tells the store that a charge of `claim.cost` has ended at `amount`.
    pub fn push_settlement(&self, claim: Claim<'_>, receipt: Receipt, ticket: Ticket, amount: u64) {
        if amount < claim.cost || receipt.held > 0 {
            let refund = Claim { cost: claim.cost.saturating_sub(amount), ..claim };
            self.push(Action::Refund(receipt), refund, ticket, Then::Compare).wake();
        }
        if amount > claim.cost {
            let debt = Claim { cost: amount - claim.cost, ..claim };
            self.push(Action::Add { until: None }, debt, self.new_ticket(), Then::Compare).wake();
        }
    }

    /// Has every job sent that is waiting. Returns whether a shard that is up has work to finish.
    pub fn flush(&self) -> bool {
        let mut has_work = false;
        for shard in (0..self.shards.len()).filter(|&shard| self.store.is_up(shard)) {
            let is_in_doubt = !self.is_up(shard);
            for backlog in self.threads.on_shard(shard) {
                backlog.resume();
                if is_in_doubt || backlog.len() > 0 {
                    backlog.wake();
                }
                has_work |= is_in_doubt || !backlog.is_idle();
            }
        }
        has_work
    }
}

impl Place for Remote {
    fn settle(&self, claim: Claim<'_>, receipt: Receipt, ticket: Ticket, amount: u64) {
        if amount != claim.cost || receipt.held > 0 {
            let now = self.clock.now();
            self.cache
                .update_existing(claim.state_id(), |entry| entry.value.settle(claim, receipt, amount, now));
            self.push_settlement(claim, receipt, ticket, amount);
        }
    }
}
