//! What the script is asked. A batch is one argument, since Redis and Lua pay for each: the number
//! of states, where the records start, the terms that they share, then the records.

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

/// The script's name for what it does to a state.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// For each target of a take but the last.
    Judge = 1,
    /// For the last target of a take that charges nothing.
    Peek,
    Take,
    /// Charges a target that was judged, if the take went through. It has no reply.
    Confirm,
    Settle,
    Backfill,
    Ban,
    Reset,
}

/// One step for each of `count` states that follow each other in `KEYS`. Places count from 1.
#[derive(Clone, Copy, PartialEq)]
struct Record {
    step: Step,
    /// A span and a receipt, for any step that is not part of a take.
    details: Option<(Micros, Receipt)>,
    terms_at: u16,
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

/// The start of a batch, with the terms of each rule and purpose written once.
struct Terms<'a, N> {
    batch: Vec<u8>,
    written: Vec<(Ask<'a>, u16)>,
    now: N,
}

/// `now` is a guess at Redis's time, for calendars. It may be off by up to a period.
pub fn encode(layout: &Layout, ops: &[Op], now: impl Fn() -> Micros) -> Request {
    let mut keys = Keys::with_capacity(layout, ops.len());
    let mut terms = Terms::new(now);
    let mut records: Vec<Record> = Vec::new();
    let mut was_lone_take = false;
    for op in ops {
        let (last_step, details) = describe(op.action);
        let (first, is_lone_take) = (records.len(), op.targets.len() == 1 && last_step == Step::Take);
        for (position, target) in op.targets.iter().enumerate() {
            let (first_state, set) = keys.place(target);
            let record = Record {
                step: if position + 1 < op.targets.len() { Step::Judge } else { last_step },
                details,
                terms_at: terms.place(op.ask(target)),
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
        if last_step == Step::Take {
            for judged in first..first + op.targets.len().saturating_sub(1) {
                records.push(Record { step: Step::Confirm, ..records[judged] });
            }
        }
        was_lone_take = is_lone_take;
    }

    let states = keys.states.len() as u16;
    let mut batch = terms.finish(states);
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
        batch.put_u8(self.step as u8);
        for number in [self.terms_at, self.first_state, self.count, self.set.map_or(0, |set| states + set)] {
            batch.put_u16_le(number);
        }
        put_numbers(batch, [self.amount as i64, self.ticket.0 as i64]);
        if let Some((span, Receipt { born, mark, held })) = self.details {
            put_numbers(batch, [span, born, mark, held as i64]);
        }
    }
}

impl<'a, N: Fn() -> Micros> Terms<'a, N> {
    fn new(now: N) -> Self {
        let mut batch = Vec::with_capacity(256);
        // For `finish` to fill in.
        batch.put_u32_le(0);
        Self { batch, written: Vec::new(), now }
    }

    fn place(&mut self, ask: Ask<'a>) -> u16 {
        let is_same = |known: Ask<'_>| std::ptr::eq(known.rule, ask.rule) && known.purpose == ask.purpose;
        if let Some(&(_, place)) = self.written.iter().find(|(known, _)| is_same(*known)) {
            return place;
        }
        let place = self.next_place();
        self.put(ask);
        self.written.push((ask, place));
        place
    }

    fn put(&mut self, ask: Ask<'_>) {
        let (rule, batch) = (ask.rule, &mut self.batch);
        batch.put_slice(&[rule.shape as u8, rule.policy().shadow.into()]);
        let span = rule.window + ask.lead();
        put_numbers(batch, [ask.capacity() as i64, rule.window, span, ask.ban(), ask.hold()]);
        if let Budget::Calendar { period, timezone, .. } = rule.budget() {
            let current = calendar::period_at((self.now)(), *period, timezone);
            put_numbers(batch, [current.start, current.end, rule.window_end(current.end)]);
        } else if rule.shape == Shape::Bucket {
            // What drains in a microsecond, in `max_wait` and in `warmup`.
            for span in [1, ask.max_wait(), rule.warmup] {
                batch.put_f64_le(span as f64 * rule.refill as f64);
            }
        }
    }

    fn next_place(&self) -> u16 {
        self.batch.len() as u16 + 1
    }

    fn finish(mut self, states: u16) -> Vec<u8> {
        let head = [states, self.next_place()].map(u16::to_le_bytes);
        self.batch[..4].copy_from_slice(head.as_flattened());
        self.batch
    }
}

/// The step for an op's last target.
fn describe(action: Action) -> (Step, Option<(Micros, Receipt)>) {
    let nothing = Receipt::default();
    match action {
        Action::Take { charge: true, .. } => (Step::Take, None),
        Action::Take { charge: false, .. } => (Step::Peek, None),
        Action::Settle(receipt) => (Step::Settle, Some((0, receipt))),
        Action::Backfill(span) => (Step::Backfill, Some((span, nothing))),
        Action::Restore { lasts, used } => (Step::Backfill, Some((lasts, Receipt { held: used, ..nothing }))),
        Action::Ban(span) => (Step::Ban, Some((span, nothing))),
        Action::Reset => (Step::Reset, Some((0, nothing))),
    }
}

fn put_numbers<const N: usize>(bytes: &mut Vec<u8>, numbers: [i64; N]) {
    numbers.into_iter().for_each(|number| bytes.put_f64_le(number as f64));
}
