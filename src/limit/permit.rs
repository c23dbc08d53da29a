//! Charges that are not final yet. Each is a drop guard, so no path can leak one.

use std::fmt;
use std::sync::Arc;

use super::algorithm::Receipt;
use super::limiter::Core;
use super::rule::{Claim, Rule, Shape};
use super::shared::{Lease, Ticket};
use crate::fingerprint::Fingerprint;

/// What an admitted request still holds. Dropping it frees its slots and lets its charges stand.
#[derive(Default)]
pub struct Charges(Option<Box<Stakes>>);

/// Behind a thin pointer, since a permit rides on every response body and is nearly always empty.
struct Stakes(Vec<(usize, Stake)>);

/// One charge that can still be given back, and is unless [`keep`](Self::keep) is called.
pub(super) struct Stake {
    core: Arc<Core>,
    rule: Arc<Rule>,
    client: Fingerprint,
    cost: u64,
    receipt: Receipt,
    source: Source,
    kept: bool,
}

pub(super) enum Source {
    Memory,
    Store(Ticket),
    Lease(Arc<Lease>),
    /// Counted on this replica while Redis was away.
    Outage {
        /// What the local copy was charged, which a share of the limit multiplies.
        charged: u64,
        /// False if Redis may have counted it already.
        owed: bool,
    },
    /// A fleet-wide slot, whether or not Redis has heard of it yet.
    Slot {
        ticket: Ticket,
        charged: u64,
    },
}

impl Charges {
    pub(super) fn new(stakes: Vec<(usize, Stake)>) -> Self {
        Self((!stakes.is_empty()).then(|| Box::new(Stakes(stakes))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether one of these is a concurrency slot.
    pub fn holds_slot(&self) -> bool {
        self.0.iter().flat_map(|stakes| &stakes.0).any(|(_, stake)| stake.rule.shape == Shape::Slots)
    }

    /// Settles the refundable charges: `counts` says, for a claim's index, whether its charge stands.
    pub fn decide(&mut self, mut counts: impl FnMut(usize) -> bool) {
        let Some(stakes) = &mut self.0 else { return };
        stakes.0.retain_mut(|(claim, stake)| {
            let undecided = stake.rule.policy().refundable;
            if undecided {
                stake.kept = counts(*claim);
            }
            !undecided
        });
        if stakes.0.is_empty() {
            self.0 = None;
        }
    }
}

impl fmt::Debug for Charges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Charges({} held)", self.0.as_ref().map_or(0, |stakes| stakes.0.len()))
    }
}

impl Stake {
    pub fn new(core: &Arc<Core>, claim: Claim<'_>, receipt: Receipt, source: Source) -> Self {
        let Claim { rule, client, cost } = claim;
        Self { core: core.clone(), rule: rule.clone(), client, cost, receipt, source, kept: false }
    }

    /// Lets the charge stand, unless it is a slot, which always goes back.
    pub fn keep(&mut self) {
        self.kept = self.rule.shape != Shape::Slots;
    }

    pub fn is_turn(&self) -> bool {
        self.rule.gives_turns()
    }

    pub fn outlives_admission(&self) -> bool {
        self.rule.shape == Shape::Slots || self.rule.policy().refundable
    }
}

impl Drop for Stake {
    fn drop(&mut self) {
        let Self { core, rule, client, cost, receipt, source, kept } = &*self;
        let claim = Claim { rule, client: *client, cost: *cost };
        let refund = |permits| if *kept { 0 } else { permits };
        let unsettled = !kept || receipt.held > 0;
        let settle_here = |permits| {
            if unsettled {
                core.table.settle(claim.address(), rule, *receipt, refund(permits), core.clock.now());
            }
        };
        match (source, core.fleet()) {
            (Source::Lease(lease), _) => lease.put_back(refund(*cost)),
            (Source::Store(ticket), Some(fleet)) if unsettled => {
                settle_here(*cost);
                fleet.settle(claim, *ticket, *receipt, refund(*cost));
            }
            (Source::Outage { charged, owed }, Some(fleet)) => {
                settle_here(*charged);
                if *owed && *kept {
                    fleet.owe(claim);
                }
            }
            (Source::Slot { ticket, charged }, Some(fleet)) => {
                settle_here(*charged);
                fleet.release_slot(*ticket);
            }
            _ => settle_here(*cost),
        }
        if rule.waits_for_slots() {
            core.queue.slot_freed(claim.address());
        }
    }
}
