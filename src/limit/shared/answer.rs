//! Turning what the store saw into readings, stakes and leases.
//!
//! The store returns each state as it judged it. Repeating the step on that copy gives the figures
//! for the client, and leaves a mirror of what the store now holds.

use super::call::{Then, Trip};
use super::{Action, Failure, Fleet, Op, Seen, Target};
use crate::limit::Reading;
use crate::limit::algorithm::Receipt;
use crate::limit::memory::Item;
use crate::limit::permit::{Source, Stake};
use crate::limit::rule::Shape;

impl Fleet<'_> {
    /// Takes one `Seen` for each of the op's targets.
    pub(super) fn answer(self, op: &Op, then: Then, seen: &mut impl Iterator<Item = Seen>, trip: Trip) {
        let targets = op.targets.iter().zip(seen);
        match then {
            Then::Answer(answer) => {
                let taken = targets.map(|(target, seen)| self.read(op, target, seen, trip));
                // If the request is gone, its stakes drop here and go back.
                let _ = answer.send(Ok(taken.collect()));
            }
            Then::OpenLease => targets.for_each(|(target, mut seen)| {
                let item = replay(op, target, &mut seen);
                self.open_lease(target, item, seen, trip);
            }),
            Then::Insist => targets.for_each(|(target, seen)| drop(self.read(op, target, seen, trip))),
            Then::OweAgain | Then::Nothing => targets.for_each(drop),
        }
    }

    fn read(self, op: &Op, target: &Target, mut seen: Seen, trip: Trip) -> (Reading, Option<Stake>) {
        let mut item = replay(op, target, &mut seen);
        if target.rule.shape == Shape::Slots {
            let stake = item.receipt.map(|_| self.hold_granted_slot(item.claim, target.ticket));
            return (item.reading, stake);
        }
        let is_take = matches!(op.action, Action::Take { .. });
        self.core.table.update(item.claim.address(), &target.rule, trip.received, |entry| {
            entry.hear(&mut item, seen, trip, is_take);
        });
        let receipt = item.receipt.filter(|receipt| item.is_revocable(receipt, op.ask(target).purpose));
        let stake = |receipt| Stake::new(self.core, item.claim, receipt, Source::Store(target.ticket));
        (item.reading, receipt.map(stake))
    }

    pub(super) fn fail(self, op: Op, then: Then, failure: Failure) {
        let Some(first) = op.targets.first() else { return };
        let (lane, ran_not) = (self.lane(first.client), failure != Failure::InDoubt);
        match (then, op.action) {
            (Then::Answer(answer), action) => {
                let _ = answer.send(Err(failure));
                // A slot that may have been granted has no owner now.
                let orphaned = !ran_not && matches!(action, Action::Take { charge: true, .. });
                for slot in op.targets.iter().filter(|target| orphaned && target.rule.shape == Shape::Slots) {
                    lane.postpone(Op::one(Action::Settle(Receipt::default()), slot.claim(), slot.ticket));
                }
            }
            (Then::OpenLease, _) => self.give_up_lease(first.claim()),
            // A slot is freed by name, so that is safe to repeat.
            (Then::Insist, _) if ran_not || first.rule.shape == Shape::Slots => lane.postpone(op),
            (Then::OweAgain, Action::Backfill(lasts)) if ran_not => self.owe_for(first.claim(), Some(lasts)),
            _ => {}
        }
    }
}

/// Repeats the store's step on `seen`, which becomes the state after it.
pub fn replay<'a>(op: &Op, target: &'a Target, seen: &mut Seen) -> Item<'a> {
    let (ask, mut item) = (op.ask(target), Item::new(target.claim()));
    seen.state.advance(ask.rule, seen.now);
    item.reading = seen.state.judge(ask, seen.now);
    if seen.taken && item.reading.has_room() {
        item.receipt = Some(seen.state.charge(ask, seen.now, &mut item.reading));
    }
    item
}
