//! Blocks of permits for busy keys: paid for in the store first, spent here, and the rest returned.
//!
//! Paying first is what keeps the count exact. A block comes out of the first half of a budget and
//! shrinks with it, so near the limit nothing is held and every request is asked about.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use super::call::{Then, Trip};
use super::{Action, Fleet, Op, Seen, Target, Ticket};
use crate::clock::{MILLISECOND, Micros};
use crate::limit::algorithm::{LEASE_LIFE, Purpose, Receipt, State};
use crate::limit::memory::Item;
use crate::limit::rule::{Address, Claim, Rule, Shape};

/// A budget of this size or less is never held.
const SMALL_BUDGET: u64 = 200;
/// A key is not judged busy on fewer requests than this.
const MIN_REQUESTS: u64 = 16;
/// A lease costs two steps in the store, so it has to save several.
const MIN_REQUESTS_PER_LEASE: u64 = 6;
/// The next block is fetched this long before a lease ends: two rounds of upkeep and a trip.
const HEAD_START: Micros = 110 * MILLISECOND;

pub struct Lease {
    target: Target,
    receipt: Receipt,
    /// On this replica's clock, counted from before the call was sent.
    ends: Micros,
    left: AtomicU64,
}

/// One client's leases, and the demand that sizes the next.
#[derive(Default)]
pub(super) struct Leases {
    open: SmallVec<[Arc<Lease>; 2]>,
    since: Micros,
    requests: u64,
    permits: u64,
    /// No fetch starts before this: one is out, or the last was of no use.
    next_fetch: Micros,
}

impl Lease {
    pub fn put_back(&self, permits: u64) {
        self.left.fetch_add(permits, Relaxed);
    }

    fn left(&self) -> u64 {
        self.left.load(Relaxed)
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
        self.open.iter().find(|lease| {
            let is_valid = now < lease.ends && lease.target.rule.capacity == claim.rule.capacity;
            is_valid && lease.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(claim.cost)).is_ok()
        })
    }

    pub fn left(&self) -> u64 {
        self.left_after(Micros::MIN)
    }

    fn left_after(&self, moment: Micros) -> u64 {
        self.open.iter().filter(|lease| lease.ends > moment).map(|lease| lease.left()).sum()
    }

    fn start_counting(&mut self, now: Micros) {
        (self.since, self.requests, self.permits) = (now, 0, 0);
    }

    /// Twice what demand would spend in a lease's life, if the key is busy and its budget allows.
    fn block_size(&self, claim: Claim<'_>, state: &State, now: Micros) -> Option<u64> {
        let lives = life(claim.rule) as f64 / (now - self.since).max(1) as f64;
        let enough_seen = if self.open.is_empty() { MIN_REQUESTS } else { 2 };
        if self.requests < enough_seen || self.requests as f64 * lives < MIN_REQUESTS_PER_LEASE as f64 {
            return None;
        }
        // A short burst says little about what follows, so blocks grow in steps.
        let wanted = (self.permits as f64 * (2.0 * lives).min(8.0)) as u64;
        let block = wanted.min((claim.rule.capacity / 2).saturating_sub(state.used(claim.rule)) / 4);
        (block >= MIN_REQUESTS_PER_LEASE * claim.cost).then_some(block)
    }
}

pub(super) fn can_lease(rule: &Rule) -> bool {
    rule.capacity > SMALL_BUDGET && !rule.policy().refundable && rule.shape != Shape::Log && rule.warmup == 0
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

impl Fleet<'_> {
    /// Fetches the next block before the open ones run dry or end.
    pub(super) fn top_up(self, claim: Claim<'_>, leases: &mut Leases, state: &State, now: Micros) {
        let low = leases.open.last().map_or(0, |lease| lease.target.amount / 4);
        if now < leases.next_fetch || leases.left_after(now + head_start(claim.rule)) > low {
            return;
        }
        let Some(block) = leases.block_size(claim, state, now) else { return };
        leases.start_counting(now);
        leases.next_fetch = Micros::MAX;
        let take = Action::Take { purpose: Purpose::Lease, charge: true };
        let op = Op::one(take, Claim { cost: block, ..claim }, Ticket::default());
        // With time in hand, many keys' fetches share one call.
        match leases.left_after(now + HEAD_START * 2 / 3) > low {
            true => self.lane(claim.client).send_soon(op, Then::OpenLease),
            false => _ = self.lane(claim.client).send(op, Then::OpenLease),
        }
    }

    pub(super) fn open_lease(self, target: &Target, item: Item<'_>, seen: Seen, trip: Trip) {
        let rule = &*target.rule;
        let lease = item.receipt.map(|receipt| {
            // Spending any later would count against a window or slice that was not charged.
            let last_moment = match rule.shape {
                Shape::Slices => receipt.mark - rule.window,
                Shape::Bucket => Micros::MAX,
                _ => receipt.mark,
            };
            let ends = trip.sent + (last_moment - seen.now).min(LEASE_LIFE);
            Arc::new(Lease { target: target.clone(), receipt, ends, left: target.amount.into() })
        });
        self.core.table.update(item.claim.address(), rule, trip.received, |entry| {
            // A block that did not fit is not a refusal of the client.
            let mut item = Item::new(item.claim);
            seen.state.measure(rule, seen.now, &mut item.reading);
            let leases = entry.hear(&mut item, seen, trip, false).leases.get_or_insert_default();
            leases.next_fetch = match &lease {
                Some(lease) if lease.ends > trip.received + head_start(rule) => 0,
                Some(lease) => lease.ends,
                None => trip.received + LEASE_LIFE,
            };
            leases.open.extend(lease.clone());
        });
        self.shared.leases.lock().extend(lease);
    }

    pub(super) fn give_up_lease(self, claim: Claim<'_>) {
        let retry_at = self.core.clock.now() + LEASE_LIFE;
        self.update_leases(claim.address(), |leases| leases.next_fetch = retry_at);
    }

    fn update_leases(self, address: Address, change: impl FnOnce(&mut Leases)) {
        self.core
            .table
            .update_existing(address, |entry| entry.mirror.as_mut()?.leases.as_deref_mut().map(change));
    }

    /// Settles the leases that have ended by `moment`.
    pub(super) fn retire_leases(self, moment: Micros) {
        let ended: Vec<_> = self.shared.leases.lock().extract_if(.., |lease| lease.ends <= moment).collect();
        for lease in ended {
            let address = lease.target.claim().address();
            self.update_leases(address, |leases| leases.open.retain(|open| !Arc::ptr_eq(open, &lease)));
            match Arc::try_unwrap(lease) {
                Ok(lease) => {
                    let unspent = Claim { cost: lease.left(), ..lease.target.claim() };
                    self.core.table.settle(
                        address,
                        unspent.rule,
                        lease.receipt,
                        unspent.cost,
                        self.core.clock.now(),
                    );
                    let op = Op::one(Action::Settle(lease.receipt), unspent, Ticket::default());
                    self.lane(unspent.client).send_soon(op, Then::Insist);
                }
                // A request that waits on another limit may still put its permit back.
                Err(in_use) => self.shared.leases.lock().push(in_use),
            }
        }
    }
}
