//! The store's batch step, done with the Rust algorithms. Tests hold the Lua script against it.

use std::collections::HashMap;

use super::{Action, Op, Seen};
use crate::clock::Micros;
use crate::limit::algorithm::State;
use crate::limit::rule::Address;

#[derive(Default)]
pub struct Model(HashMap<Address, State>);

impl Model {
    pub fn run(&mut self, op: &Op, now: Micros) -> Vec<Seen> {
        let mut seen = Vec::new();
        let mut readings = Vec::new();
        for target in &op.targets {
            let (rule, amount) = (&*target.rule, target.amount);
            let state = self.0.entry(target.claim().address()).or_insert_with(|| State::new(rule));
            state.advance(rule, now);
            match op.action {
                Action::Take { .. } => {}
                Action::Settle(receipt) => state.settle(rule, receipt, amount),
                Action::Backfill(lasts) => _ = state.backfill(rule, amount, now + lasts),
                Action::Restore { lasts, used } => match amount.min(used.saturating_sub(state.used(rule))) {
                    0 => {}
                    missing => _ = state.backfill(rule, missing, now + lasts),
                },
                Action::Ban(span) => state.banned_until = now + span,
                Action::Reset => *state = State::new(rule),
            }
            seen.push(Seen { state: state.clone(), now, taken: false });
            readings.push(state.judge(op.ask(target), now));
        }
        if matches!(op.action, Action::Take { charge: true, .. })
            && !readings.iter().any(|reading| reading.refuses())
        {
            for ((target, seen), mut reading) in op.targets.iter().zip(&mut seen).zip(readings) {
                seen.taken = true;
                if reading.has_room() {
                    self.0.get_mut(&target.claim().address()).unwrap().charge(
                        op.ask(target),
                        now,
                        &mut reading,
                    );
                }
            }
        }
        seen
    }
}
