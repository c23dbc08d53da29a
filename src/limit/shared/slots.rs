//! Fleet-wide concurrency slots. The store lets each lapse unless its replica keeps renewing it,
//! which is how a killed replica's slots come free.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::call::Then;
use super::{Action, Fleet, Op, Target, Ticket};
use crate::clock::Micros;
use crate::limit::Reading;
use crate::limit::algorithm::{Purpose, Receipt};
use crate::limit::memory::Item;
use crate::limit::permit::{Source, Stake};
use crate::limit::rule::{Claim, SLOT_LIFE};

const RENEW_EVERY: Micros = SLOT_LIFE / 4;

/// This replica's slots, each with the time that its renewal is due.
#[derive(Default)]
pub(super) struct Slots(Mutex<Held>);

#[derive(Default)]
struct Held {
    slots: HashMap<Ticket, (Target, Micros)>,
    next_round: Micros,
}

impl Fleet<'_> {
    /// Also counts the slot in this replica's table, where an outage would look.
    pub(super) fn hold_granted_slot(self, claim: Claim<'_>, ticket: Ticket) -> Stake {
        let now = self.core.clock.now();
        let receipt = self.core.table.update(claim.address(), claim.rule, now, |entry| {
            let mut reading = Reading::default();
            entry.advance(claim.rule, now);
            let receipt = entry.state.charge(Item::new(claim).ask(Purpose::Spend), now, &mut reading);
            entry.appraise(claim.rule, now, &reading);
            receipt
        });
        self.hold_slot(claim, ticket, receipt, claim.cost, now + RENEW_EVERY)
    }

    /// The first renewal, at `due`, also tells the store of a slot that it has not heard of.
    pub(super) fn hold_slot(
        self,
        claim: Claim<'_>,
        ticket: Ticket,
        receipt: Receipt,
        charged: u64,
        due: Micros,
    ) -> Stake {
        self.shared.slots.0.lock().slots.insert(ticket, (Target::new(claim, ticket), due));
        Stake::new(self.core, claim, receipt, Source::Slot { ticket, charged })
    }

    pub fn release_slot(self, ticket: Ticket) {
        // Renewals are queued under this lock too, so none can follow the release.
        let mut held = self.shared.slots.0.lock();
        if let Some((slot, _)) = held.slots.remove(&ticket) {
            self.settle(slot.claim(), ticket, Receipt::default(), slot.amount);
        }
    }

    pub(super) fn release_all_slots(self) {
        let tickets: Vec<_> = self.shared.slots.0.lock().slots.keys().copied().collect();
        tickets.into_iter().for_each(|ticket| self.release_slot(ticket));
    }

    pub(super) fn renew_slots(self, now: Micros) {
        let held = &mut *self.shared.slots.0.lock();
        if now < held.next_round {
            return;
        }
        held.next_round = now.saturating_add(RENEW_EVERY / 8);
        for (slot, due) in held.slots.values_mut() {
            if *due <= now && self.shared.store.is_up(self.lane_of(slot.client)) {
                *due = now.saturating_add(RENEW_EVERY);
                let renewal = Op::one(Action::Backfill(SLOT_LIFE), slot.claim(), slot.ticket);
                self.lane(slot.client).send_soon(renewal, Then::Nothing);
            }
        }
    }
}
