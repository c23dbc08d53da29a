//! Taking and giving back in this replica's own table.

use super::algorithm::{Ask, Purpose, Receipt, State};
use super::rule::{Address, Claim, Rule, Shape};
use super::table::{Entry, Table};
use super::{Adjustment, Reading};
use crate::clock::{Micros, micros};

/// A claim on its way through a store.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub claim: Claim<'a>,
    pub reading: Reading,
    /// Present once it is charged.
    pub receipt: Option<Receipt>,
}

impl<'a> Item<'a> {
    pub fn new(claim: Claim<'a>) -> Self {
        Self { claim, reading: Reading::default(), receipt: None }
    }

    pub fn ask(&self, purpose: Purpose) -> Ask<'a> {
        Ask { rule: self.claim.rule, cost: self.claim.cost, purpose }
    }

    /// Whether anything can still happen to a charge, so that it needs a guard.
    pub fn is_revocable(&self, receipt: &Receipt, purpose: Purpose) -> bool {
        receipt.held > 0
            || purpose == Purpose::Reserve
            || self.reading.wait > 0
            || self.claim.rule.shape == Shape::Slots
    }

    fn judge(&mut self, entry: &mut Entry, purpose: Purpose, now: Micros) -> bool {
        let state_now = entry.advance(self.claim.rule, now);
        self.reading = entry.state.verdict(self.ask(purpose), state_now);
        !self.reading.refuses()
    }

    fn conclude(&mut self, entry: &mut Entry, purpose: Purpose, now: Micros, charge: bool) {
        let state_now = now + entry.clock_offset();
        if charge && self.reading.has_room() {
            self.receipt = Some(entry.state.charge(self.ask(purpose), state_now, &mut self.reading));
        } else {
            entry.state.measure(self.claim.rule, state_now, &mut self.reading);
        }
        entry.appraise(self.claim.rule, now, &self.reading);
    }
}

impl Table {
    /// Judges every item and, if `charge` is set and none refuses, charges them. Returns whether it did.
    pub fn take(&self, items: &mut [Item<'_>], purpose: Purpose, now: Micros, mut charge: bool) -> bool {
        if let [item] = items {
            return self.update(item.claim.address(), item.claim.rule, now, |entry| {
                charge &= item.judge(entry, purpose, now);
                item.conclude(entry, purpose, now, charge);
                charge
            });
        }
        let mut locked = self.lock(items.iter().map(|item| item.claim.address()));
        for item in items.iter_mut() {
            charge &= item.judge(locked.entry(item.claim.address(), item.claim.rule, now), purpose, now);
        }
        for item in items {
            let entry = locked.entry(item.claim.address(), item.claim.rule, now);
            // A full table may have made it anew since it was judged.
            entry.advance(item.claim.rule, now);
            item.conclude(entry, purpose, now, charge);
        }
        charge
    }

    pub fn settle(&self, address: Address, rule: &Rule, receipt: Receipt, refund: u64, now: Micros) {
        self.update_existing(address, |entry| {
            entry.advance(rule, now);
            entry.state.settle(rule, receipt, refund);
            entry.shorten(rule);
        });
    }

    /// Returns the reading for a request of cost 1 after the change.
    pub fn adjust(&self, claim: Claim<'_>, adjustment: Adjustment, now: Micros) -> Reading {
        let mut item = Item::new(claim);
        self.update(claim.address(), claim.rule, now, |entry| {
            let state_now = entry.advance(claim.rule, now);
            match adjustment {
                Adjustment::Look => {}
                Adjustment::Reset => entry.state = State::new(claim.rule),
                Adjustment::Ban(span) => entry.state.banned_until = state_now + micros(span),
                Adjustment::Unban => entry.state.banned_until = 0,
            }
            item.judge(entry, Purpose::Look, now);
            item.conclude(entry, Purpose::Look, now, false);
        });
        item.reading
    }
}
