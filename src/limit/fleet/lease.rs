//! Blocks of permits for busy keys: paid for in the store first, spent here, and the rest returned.
//!
//! Paying first is what keeps the count exact. A block comes out of the first half of a budget and
//! shrinks with it, so near the limit nothing is held and every request is asked about.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use smallvec::SmallVec;

use super::job::Trip;
use crate::clock::{MILLISECOND, Micros};
use crate::limit::algorithm::{LEASE_LIFE, Receipt};
use crate::limit::charge::{Charge, Place, Ticket};
use crate::limit::rule::{Claim, Rule, Shape, StateId};

/// A budget of this size or less is never held.
pub const SMALL_BUDGET: u64 = 200;
/// A key is not judged busy on fewer requests than this.
const MIN_REQUESTS: u64 = 16;
/// A lease costs two steps in the store, so it has to save several.
const MIN_REQUESTS_PER_LEASE: u64 = 6;
/// The next block is fetched this long before a lease ends: two rounds of upkeep and a trip.
const HEAD_START: Micros = 110 * MILLISECOND;

/// One charge in the store, out of which requests are charged here.
pub struct Lease {
    block: Charge,
    /// On this replica's clock, counted from before the call was sent.
    pub ends: Micros,
    left: AtomicI64,
}

/// One client's leases, and the demand that sizes the next.
#[derive(Default)]
pub struct Leases {
    open: SmallVec<[Arc<Lease>; 2]>,
    since: Micros,
    requests: u64,
    permits: u64,
    /// No fetch starts before this: one is out, or the last was of no use.
    next_fetch: Micros,
}

/// A block to ask the store for.
pub struct Fetch {
    pub permits: u64,
    /// Otherwise there is time for many keys' fetches to share one call.
    pub is_urgent: bool,
}

impl Lease {
    pub fn new(block: Charge, receipt: Receipt, trip: Trip) -> Self {
        let Claim { rule, cost, .. } = block.claim();
        // Spending any later would count against a window or slice that was not charged.
        let last_moment = match rule.shape {
            Shape::Slices => receipt.mark - rule.window,
            Shape::Bucket => Micros::MAX,
            _ => receipt.mark,
        };
        let ends = trip.sent + (last_moment - receipt.charged_at).min(LEASE_LIFE);
        Self { block, ends, left: (cost as i64).into() }
    }

    pub fn state_id(&self) -> StateId {
        self.block.claim().state_id()
    }

    /// Settles the block at what was spent of it.
    pub fn close(self) {
        let spent = self.block.claim().cost.saturating_add_signed(-self.left.into_inner());
        self.block.settle(spent);
    }

    fn left(&self) -> u64 {
        self.left.load(Relaxed).max(0).unsigned_abs()
    }
}

impl Place for Lease {
    fn settle(&self, claim: Claim<'_>, _: Receipt, _: Ticket, amount: u64) {
        if amount != claim.cost {
            self.left.fetch_add(claim.cost as i64 - amount as i64, Relaxed);
        }
    }

    /// A slow request must not keep the rest of the block from returning.
    fn successor(&self) -> Option<(Arc<dyn Place>, Receipt)> {
        Some(self.block.for_spent_part())
    }
}

impl Leases {
    /// Notes a request, and charges it to a lease if one has enough left.
    pub fn spend(&mut self, claim: Claim<'_>, now: Micros) -> Option<&Arc<Lease>> {
        if now - self.since > 2 * LEASE_LIFE {
            self.start_counting(now);
        }
        self.requests += 1;
        self.permits += claim.cost;
        let spend = |left: i64| Some(left - claim.cost as i64).filter(|&left| left >= 0);
        self.open.iter().find(|lease| {
            let is_valid = now < lease.ends && lease.block.claim().rule.capacity == claim.rule.capacity;
            is_valid && lease.left.fetch_update(Relaxed, Relaxed, spend).is_ok()
        })
    }

    pub fn left(&self) -> u64 {
        self.left_after(Micros::MIN)
    }

    /// The next block, if it is time to fetch one before the open ones run dry or end.
    pub fn next_fetch(&mut self, claim: Claim<'_>, used: impl FnOnce() -> u64, now: Micros) -> Option<Fetch> {
        let low = self.open.last().map_or(0, |lease| lease.block.claim().cost / 4);
        if now < self.next_fetch || self.left_after(now + head_start(claim.rule)) > low {
            return None;
        }
        let permits = self.block_size(claim, used(), now)?;
        self.start_counting(now);
        self.next_fetch = Micros::MAX;
        Some(Fetch { permits, is_urgent: self.left_after(now + HEAD_START * 2 / 3) <= low })
    }

    /// Takes the result of a fetch. After a useless one, the next waits a while.
    pub fn fetched(&mut self, lease: Option<&Arc<Lease>>, now: Micros) {
        self.next_fetch = match lease {
            Some(lease) if lease.ends > now + head_start(lease.block.claim().rule) => 0,
            Some(lease) => lease.ends.max(now),
            None => now + LEASE_LIFE,
        };
        self.open.extend(lease.cloned());
    }

    pub fn remove(&mut self, lease: &Arc<Lease>) {
        self.open.retain(|open| !Arc::ptr_eq(open, lease));
    }

    fn left_after(&self, moment: Micros) -> u64 {
        self.open.iter().filter(|lease| lease.ends > moment).map(|lease| lease.left()).sum()
    }

    fn start_counting(&mut self, now: Micros) {
        (self.since, self.requests, self.permits) = (now, 0, 0);
    }

    /// Twice what demand would spend in a lease's life, if the key is busy and its budget allows.
    fn block_size(&self, claim: Claim<'_>, used: u64, now: Micros) -> Option<u64> {
        let lives = life(claim.rule) as f64 / (now - self.since).max(1) as f64;
        let enough_seen = if self.open.is_empty() { MIN_REQUESTS } else { 2 };
        if self.requests < enough_seen || self.requests as f64 * lives < MIN_REQUESTS_PER_LEASE as f64 {
            return None;
        }
        // A short burst says little about what follows, so blocks grow in steps.
        let wanted = (self.permits as f64 * (2.0 * lives).min(8.0)) as u64;
        let block = wanted.min((claim.rule.capacity / 2).saturating_sub(used) / 4);
        (block >= MIN_REQUESTS_PER_LEASE * claim.cost).then_some(block)
    }
}

pub fn can_lease(rule: &Rule) -> bool {
    rule.capacity > SMALL_BUDGET && !rule.settles_late() && !rule.has_set() && rule.warmup == 0
}

/// How long a lease usually lasts.
fn life(rule: &Rule) -> Micros {
    match rule.shape {
        Shape::Slices => rule.slice().min(LEASE_LIFE),
        _ => rule.window.min(LEASE_LIFE),
    }
}

fn head_start(rule: &Rule) -> Micros {
    HEAD_START.min(life(rule) / 2)
}
