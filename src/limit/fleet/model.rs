//! The store's steps, done with the Rust algorithms. Tests hold the Lua script against it.

use std::collections::HashMap;

use super::store::{Action, Observed, Op, Restore};
use crate::clock::Micros;
use crate::limit::algorithm::{State, Terms, Usage};
use crate::limit::charge::Ticket;
use crate::limit::rule::{Claim, Shape, StateId};

#[derive(Clone, Default)]
pub struct Model(pub HashMap<StateId, Stored>);

#[derive(Clone)]
pub struct Stored {
    pub state: State,
    written_at: Micros,
    /// The slots in flight, each with its size and the time when it lapses.
    slots: HashMap<Ticket, (u64, Micros)>,
}

impl Model {
    /// `sent` is the time of the call on the replica's clock.
    pub fn run(&mut self, op: &Op, sent: Micros, now: Micros) -> Vec<Observed> {
        let claims = || op.claims.iter().map(|claim| claim.borrow());
        let (mut observed, mut readings) = (Vec::new(), Vec::new());
        for claim in claims() {
            let stored = self.stored(claim, now);
            let (written_at, ban) = (stored.written_at, stored.state.banned_until);
            stored.update(op, claim, now - sent, now);
            observed.push(Observed { state: stored.state.clone(), now, written_at, taken: false });
            readings.push(stored.state.judge(&Terms::of(claim.rule, op.purpose()), claim.cost, now));
            if stored.state.banned_until != ban || !matches!(op.action, Action::Take { .. }) {
                stored.written_at = now;
            }
        }
        if !matches!(op.action, Action::Take { charge: true, .. }) || readings.iter().any(|it| it.refuses()) {
            return observed;
        }
        for ((claim, observed), mut reading) in claims().zip(&mut observed).zip(readings) {
            observed.taken = true;
            if reading.has_room() {
                let stored = self.stored(claim, now);
                stored.state.charge(&Terms::of(claim.rule, op.purpose()), claim.cost, now, &mut reading);
                stored.written_at = now;
                if claim.rule.shape == Shape::Slots {
                    stored.slots.insert(op.ticket, (claim.cost, now + claim.rule.window));
                }
            }
        }
        observed
    }

    pub fn stored(&mut self, claim: Claim<'_>, now: Micros) -> &mut Stored {
        let new = || Stored { state: State::new(claim.rule), written_at: 0, slots: HashMap::new() };
        let stored = self.0.entry(claim.state_id()).or_insert_with(new);
        stored.count_slots(claim, now);
        stored.state.advance(claim.rule, now);
        // Redis would have let the key expire.
        if stored.state.expires_at(claim.rule) <= now && stored.state.banned_until == 0 {
            stored.written_at = 0;
        }
        stored
    }
}

impl Stored {
    fn update(&mut self, op: &Op, claim: Claim<'_>, clock_offset: Micros, now: Micros) {
        let (state, rule, amount) = (&mut self.state, claim.rule, claim.cost);
        match op.action {
            Action::Take { .. } => {}
            Action::Renew => _ = self.slots.insert(op.ticket, (amount, now + rule.window)),
            Action::Refund(_) if rule.shape == Shape::Slots => _ = self.slots.remove(&op.ticket),
            Action::Refund(receipt) => {
                let before = spent(state);
                // A window cuts `held` down to `used`, and a replica is then sure of too much.
                let was_cut =
                    rule.shape != Shape::Bucket && receipt.born == state.born && receipt.held > state.held;
                state.refund(rule, receipt, amount, now);
                if was_cut || spent(state) < before {
                    state.banned_until = state.banned_until.max(now);
                }
            }
            Action::Add { until } => {
                let until = until.map_or(rule.window_end(now), |until| until + clock_offset);
                let is_counter = matches!(rule.shape, Shape::Counter | Shape::Calendar);
                let is_for_earlier_window =
                    is_counter && 2 * (state.clear_at(rule) - until) > rule.window_end(now) - now;
                if until > now && amount > 0 && !is_for_earlier_window {
                    state.add(rule, amount, until);
                }
            }
            Action::Restore(Restore { returns, total, heard_at, intact_born }) => {
                let permits = amount.min(total.saturating_sub(state.used(rule)));
                if permits > 0
                    && returns > now
                    && state.banned_until <= heard_at
                    && intact_born != Some(state.born)
                {
                    state.add(rule, permits, returns);
                    if let Usage::Counter(counter) = &mut state.usage {
                        counter.ends = counter.ends.min(returns);
                    }
                }
            }
            Action::RestoreBan { until, heard_at } => {
                if until + clock_offset > now && state.banned_until <= heard_at.unwrap_or(now) {
                    state.banned_until = until + clock_offset;
                }
            }
            Action::Ban(span) => state.banned_until = now + span,
            Action::Reset => {
                state.reset(rule, now);
                state.banned_until = now;
                state.advance(rule, now);
                self.slots.clear();
            }
        }
        self.count_slots(claim, now);
    }

    fn count_slots(&mut self, claim: Claim<'_>, now: Micros) {
        if let (Shape::Slots, Usage::Counter(counter)) = (claim.rule.shape, &mut self.state.usage) {
            self.slots.retain(|_, (_, lapses)| *lapses > now);
            *counter =
                crate::limit::algorithm::Counter::slots(self.slots.values().map(|(size, _)| size).sum());
        }
    }
}

/// What is in use and not held.
fn spent(state: &State) -> f64 {
    match &state.usage {
        Usage::Bucket(bucket) => bucket.debt,
        Usage::Counter(counter) => counter.used as f64 - state.held as f64,
        Usage::Runs(runs) => runs.used() as f64 - state.held as f64,
    }
}
