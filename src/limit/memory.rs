//! Counting on this replica alone: without Redis, or for a limit with `scope: local`.

use std::sync::Arc;

use smallvec::SmallVec;

use super::adaptive::Controllers;
use super::adjustment::Adjustment;
use super::algorithm::{Purpose, Receipt, State, Terms};
use super::charge::{Charge, Place, Taken, Ticket};
use super::pace::{self, Grant};
use super::reading::Reading;
use super::rule::{Claim, Rule, Shape};
use super::table::{Cursor, Entry, Table};
use crate::clock::{Clock, Micros, micros};
use crate::fingerprint::Fingerprint;

pub(super) struct Memory {
    clock: Clock,
    states: Table<State>,
    pub controllers: Arc<Controllers>,
}

/// One claim's step. It is judged first, and concluded once the other claims have been judged too.
struct Step<'a> {
    claim: Claim<'a>,
    terms: Terms<'a>,
    now: Micros,
    /// The same moment on the state's clock.
    state_now: Micros,
    reading: Reading,
}

impl Memory {
    pub fn new(max_keys: usize, clock: Clock) -> Self {
        Self { controllers: Arc::new(Controllers::new(clock.clone())), clock, states: Table::new(max_keys) }
    }

    /// For a lone claim whose charge is final at once.
    #[inline]
    pub fn spend(&self, claim: Claim<'_>, now: Micros) -> Reading {
        let mut step = self.step(claim, Purpose::Spend, now);
        self.update(claim, now, |entry| {
            step.judge(entry);
            step.conclude(entry, true);
        });
        step.reading
    }

    /// Judges every claim and, if `charge` is set and none refuses, charges them.
    pub fn take<'a>(
        self: &Arc<Self>,
        claims: impl Iterator<Item = Claim<'a>>,
        purpose: Purpose,
        now: Micros,
        mut charge: bool,
    ) -> Taken {
        let mut steps: SmallVec<[_; 2]> = claims.map(|claim| self.step(claim, purpose, now)).collect();
        let mut locked = self.states.lock(steps.iter().map(|step| step.claim.state_id()));
        for step in &mut steps {
            step.judge(locked.entry(step.claim.state_id(), now, || State::new(step.claim.rule)));
            charge &= !step.reading.refuses();
        }
        let conclude = |step: &mut Step<'_>| {
            let claim = step.claim;
            let entry = locked.entry(claim.state_id(), now, || State::new(claim.rule));
            // A full table may have made it anew since it was judged.
            entry.value.advance(claim.rule, step.state_now);
            let is_final = purpose == Purpose::Spend && claim.rule.is_final_at_once();
            let receipt = step.conclude(entry, charge).filter(|_| !is_final);
            let open = |receipt| Charge::new(self.clone(), claim.to_owned(), receipt, Ticket::default());
            (step.reading, receipt.map(open))
        };
        steps.iter_mut().map(conclude).collect()
    }

    /// How much of its rule the claim's client is using.
    pub fn used(&self, claim: Claim<'_>) -> u64 {
        self.change(claim, |state, _| state.used(claim.rule))
    }

    /// Returns the claim's reading after the change.
    pub fn adjust(&self, claim: Claim<'_>, adjustment: Adjustment) -> Reading {
        let now = self.clock.now();
        let mut step = self.step(claim, Purpose::Look, now);
        self.update(claim, now, |entry| {
            match adjustment {
                Adjustment::Look => {}
                Adjustment::Reset => entry.value.reset(claim.rule, step.state_now),
                Adjustment::Ban(span) => entry.value.banned_until = step.state_now + micros(span),
                Adjustment::Charge(permits) => {
                    entry.value.advance(claim.rule, step.state_now);
                    entry.value.add(claim.rule, permits, claim.rule.window_end(step.state_now));
                }
                Adjustment::Unban => entry.value.banned_until = 0,
            }
            step.judge(entry);
            step.conclude(entry, false);
        });
        step.reading
    }

    /// A client's state, and the time on its clock.
    pub fn copy_of(&self, rule: &Rule, client: Fingerprint) -> (State, Micros) {
        let state = self.states.update_existing(rule.state_id(client), |entry| entry.value.clone());
        (state.unwrap_or_else(|| State::new(rule)), self.state_now(rule, self.clock.now()))
    }

    /// The clients of `rule` among the next `count` states, or `None` at the end.
    pub fn clients(&self, rule: &Rule, cursor: &mut Cursor, count: usize) -> Option<Vec<Fingerprint>> {
        let mut clients = Vec::new();
        let visit = |id, entry: &Entry<State>| {
            clients.extend((entry.owner == rule.tag()).then(|| rule.client_of(id)))
        };
        self.states.scan(cursor, count, visit).then_some(clients)
    }

    /// Charges the claim, whatever is left.
    pub fn add(&self, claim: Claim<'_>) {
        self.change(claim, |state, now| _ = state.add(claim.rule, claim.cost, claim.rule.window_end(now)));
    }

    /// Charges as much of the claim as its bucket lets pass now.
    pub fn grant(&self, claim: Claim<'_>) -> Grant {
        self.change(claim, |state, now| {
            let grant = pace::grant(claim.rule, state.used(claim.rule), claim.cost, 0);
            if let Grant::Now(amount) = grant {
                state.add(claim.rule, amount, now);
            }
            grant
        })
    }

    /// Runs `change` on a state that is up to date, with the time on that state's clock.
    fn change<T>(&self, claim: Claim<'_>, change: impl FnOnce(&mut State, Micros) -> T) -> T {
        let now = self.clock.now();
        let mut step = self.step(Claim { cost: 1, ..claim }, Purpose::Look, now);
        self.update(claim, now, |entry| {
            entry.value.advance(claim.rule, step.state_now);
            let result = change(&mut entry.value, step.state_now);
            step.judge(entry);
            step.conclude(entry, false);
            result
        })
    }

    fn update<T>(&self, claim: Claim<'_>, now: Micros, change: impl FnOnce(&mut Entry<State>) -> T) -> T {
        self.states.update(claim.state_id(), now, || State::new(claim.rule), change)
    }

    fn step<'a>(&self, claim: Claim<'a>, purpose: Purpose, now: Micros) -> Step<'a> {
        let (mut terms, state_now) = (Terms::of(claim.rule, purpose), self.state_now(claim.rule, now));
        if claim.rule.is_adaptive() {
            terms.capacity = self.controllers.limit(claim.rule);
        }
        Step { claim, terms, now, state_now, reading: Reading::default() }
    }

    fn state_now(&self, rule: &Rule, now: Micros) -> Micros {
        if rule.shape == Shape::Calendar { self.clock.date(now) } else { now }
    }
}

impl Place for Memory {
    fn settle(&self, claim: Claim<'_>, receipt: Receipt, _: Ticket, amount: u64) {
        if amount != claim.cost || receipt.held > 0 {
            self.change(claim, |state, now| state.settle(claim.rule, receipt, claim.cost, amount, now));
        }
    }
}

impl Step<'_> {
    fn judge(&mut self, entry: &mut Entry<State>) {
        entry.value.advance(self.claim.rule, self.state_now);
        self.reading = entry.value.verdict(&self.terms, self.claim.cost, self.state_now);
    }

    fn conclude(&mut self, entry: &mut Entry<State>, charge: bool) -> Option<Receipt> {
        let (rule, state, reading) = (self.claim.rule, &mut entry.value, &mut self.reading);
        let receipt = (charge && reading.has_room())
            .then(|| state.charge(&self.terms, self.claim.cost, self.state_now, reading));
        if receipt.is_none() {
            state.measure(rule, self.state_now, reading);
        }
        reading.remaining = reading.remaining.saturating_sub(rule.capacity - self.terms.capacity);
        entry.keep_until = state.expires_at(rule) - (self.state_now - self.now);
        entry.owner = rule.tag();
        entry.appraise(rule, self.now, reading);
        receipt
    }
}
