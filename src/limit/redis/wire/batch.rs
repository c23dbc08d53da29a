//! What the script is asked. A batch is one argument, since Redis and Lua pay for each: a count of
//! terms and of states, the terms, then the records.

use bytes::{BufMut, Bytes, BytesMut};
use foldhash::{HashMap, HashMapExt};

use crate::clock::Micros;
use crate::config::Budget;
use crate::limit::algorithm::{Ask, Receipt, calendar};
use crate::limit::redis::layout::{Layout, SET_SUFFIX};
use crate::limit::rule::{Address, Shape};
use crate::limit::shared::{Action, Op, Target, Ticket};

pub struct Request {
    pub keys: Vec<Bytes>,
    pub batch: Bytes,
}

/// One step for each of `count` states that follow each other in `KEYS`. Places count from 1.
#[derive(Clone, Copy, PartialEq)]
struct Record {
    action: Action,
    /// It ends its op.
    is_last: bool,
    terms: u16,
    first_state: u16,
    count: u16,
    /// Among the sorted sets.
    set: Option<u16>,
    amount: u64,
    ticket: Ticket,
}

/// The keys of a batch, each listed once.
struct Keys<'a> {
    layout: &'a Layout,
    text: BytesMut,
    places: HashMap<Address, (u16, Option<u16>)>,
    states: Vec<Bytes>,
    sets: Vec<Bytes>,
}

/// `now` is a guess at Redis's time, for calendars. It may be off by up to a period.
pub fn encode(layout: &Layout, ops: &[Op], now: impl Fn() -> Micros) -> Request {
    let mut keys = Keys::with_capacity(layout, ops.len());
    let mut terms: Vec<Ask<'_>> = Vec::new();
    let mut records: Vec<Record> = Vec::new();
    let mut was_lone_take = false;
    for op in ops {
        let is_lone_take = op.targets.len() == 1 && matches!(op.action, Action::Take { .. });
        for (position, target) in op.targets.iter().enumerate() {
            let (first_state, set) = keys.place(target);
            let record = Record {
                action: op.action,
                is_last: position + 1 == op.targets.len(),
                terms: place_terms(&mut terms, op.ask(target)),
                first_state,
                count: 1,
                set,
                amount: target.amount,
                ticket: target.ticket,
            };
            match records.last_mut() {
                Some(run) if was_lone_take && is_lone_take && run.next() == record => run.count += 1,
                _ => records.push(record),
            }
        }
        was_lone_take = is_lone_take;
    }

    let states = keys.states.len() as u16;
    let mut batch = Vec::with_capacity(4 + terms.len() * 90 + records.len() * 58);
    batch.put_u16_le(terms.len() as u16);
    batch.put_u16_le(states);
    terms.into_iter().for_each(|ask| put_terms(&mut batch, ask, &now));
    records.into_iter().for_each(|record| record.put(&mut batch, states));
    keys.states.append(&mut keys.sets);
    Request { keys: keys.states, batch: batch.into() }
}

impl<'a> Keys<'a> {
    fn with_capacity(layout: &'a Layout, states: usize) -> Self {
        Self {
            layout,
            text: BytesMut::with_capacity(states * 96),
            places: HashMap::with_capacity(states),
            states: Vec::with_capacity(states),
            sets: Vec::new(),
        }
    }

    /// The places of a target's state and of its sorted set.
    fn place(&mut self, target: &Target) -> (u16, Option<u16>) {
        *self.places.entry(target.claim().address()).or_insert_with(|| {
            self.layout.write_state_key(&mut self.text, &target.rule, target.client);
            let key = self.text.split().freeze();
            let set = matches!(target.rule.shape, Shape::Log | Shape::Slots).then(|| {
                self.sets.push([&key[..], SET_SUFFIX].concat().into());
                self.sets.len() as u16
            });
            self.states.push(key);
            (self.states.len() as u16, set)
        })
    }
}

impl Record {
    /// The record that would only lengthen this one. No two states share a sorted set.
    fn next(self) -> Self {
        Self { first_state: self.first_state + self.count, count: 1, ..self }
    }

    /// Sorted sets follow the `states` in `KEYS`.
    fn put(self, batch: &mut Vec<u8>, states: u16) {
        let (code, details) = describe(self.action);
        batch.put_slice(&[code, self.is_last.into()]);
        for number in [self.terms, self.first_state, self.count, self.set.map_or(0, |set| states + set)] {
            batch.put_u16_le(number);
        }
        put_numbers(batch, [self.amount as i64, self.ticket.0 as i64]);
        if let Some((span, Receipt { born, mark, held })) = details {
            put_numbers(batch, [span, born, mark, held as i64]);
        }
    }
}

fn place_terms<'a>(terms: &mut Vec<Ask<'a>>, ask: Ask<'a>) -> u16 {
    let is_same = |known: &Ask<'_>| std::ptr::eq(known.rule, ask.rule) && known.purpose == ask.purpose;
    let index = terms.iter().position(is_same).unwrap_or_else(|| {
        terms.push(ask);
        terms.len() - 1
    });
    index as u16 + 1
}

fn describe(action: Action) -> (u8, Option<(Micros, Receipt)>) {
    match action {
        Action::Take { charge: true, .. } => (1, None),
        Action::Take { charge: false, .. } => (2, None),
        Action::Settle(receipt) => (3, Some((0, receipt))),
        Action::Backfill(span) => (4, Some((span, Receipt::default()))),
        Action::Restore { lasts, used } => (4, Some((lasts, Receipt { held: used, ..Receipt::default() }))),
        Action::Ban(span) => (5, Some((span, Receipt::default()))),
        Action::Reset => (6, Some((0, Receipt::default()))),
    }
}

fn put_terms(batch: &mut Vec<u8>, ask: Ask<'_>, now: impl Fn() -> Micros) {
    let rule = ask.rule;
    batch.put_slice(&[rule.shape as u8, u8::from(rule.policy().shadow)]);
    put_numbers(batch, [ask.capacity() as i64, rule.refill as i64, rule.window, rule.warmup]);
    put_numbers(batch, [ask.max_wait(), ask.ban(), ask.hold(), ask.lead()]);
    let bounds = match rule.budget() {
        Budget::Calendar { period, timezone, .. } => {
            let current = calendar::period_at(now(), *period, timezone);
            [current.start, current.end, rule.window_end(current.end)]
        }
        _ => [0; 3],
    };
    put_numbers(batch, bounds);
}

fn put_numbers<const N: usize>(bytes: &mut Vec<u8>, numbers: [i64; N]) {
    numbers.into_iter().for_each(|number| bytes.put_f64_le(number as f64));
}
