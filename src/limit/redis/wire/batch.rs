//! What the script is asked. A batch is one argument, since Redis and Lua pay for each: the call's
//! number, the number of states, where the records start, the terms that they share, then the records.
//! The keys are the states, the key for the reply if the call has a number, and then the sorted sets.

use bytes::{BufMut, Bytes, BytesMut};
use foldhash::{HashMap, HashMapExt};

use crate::clock::Micros;
use crate::config::Budget;
use crate::limit::algorithm::{Purpose, Receipt, Terms};
use crate::limit::calendar;
use crate::limit::charge::Ticket;
use crate::limit::fleet::store::{Action, Op, Restore};
use crate::limit::redis::layout::{Layout, SET_SUFFIX};
use crate::limit::rule::{Claim, Rule, SLOT_LIFE, Shape, StateId};

/// Stands for a detail that is left out.
const NONE: i64 = -1;

pub struct Request {
    pub keys: Vec<Bytes>,
    pub batch: Bytes,
}

/// The script's name for what it does to a state.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// For each claim of a take but the last.
    Judge = 1,
    /// For the last claim of a take that charges nothing.
    Peek,
    Take,
    /// Charges a claim that was judged, if the take went through. It has no reply.
    Confirm,
    Refund,
    Add,
    Restore,
    RestoreBan,
    Ban,
    Reset,
}

/// One step for each of `count` states that follow each other in `KEYS`. Places count from 1.
#[derive(Clone, Copy, PartialEq)]
struct Record {
    step: Step,
    /// For any step that is not part of a take. `lua/update.lua` names them.
    details: Option<[i64; 4]>,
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
    places: HashMap<StateId, (u16, Option<u16>)>,
    states: Vec<Bytes>,
    sets: Vec<Bytes>,
}

/// The start of a batch, with the terms of each rule and purpose written once.
struct Head<'a, N> {
    batch: Vec<u8>,
    written: Vec<(&'a Rule, Purpose, u16)>,
    redis_now: N,
}

/// A call with a `number` leaves its reply at the key that comes with it. `sent` is the time on this
/// replica's clock. `redis_now` guesses Redis's, for calendars, and may be off by up to a period.
pub fn encode(
    layout: &Layout,
    number: Option<(u64, String)>,
    ops: &[Op],
    sent: Micros,
    redis_now: impl Fn() -> Micros,
) -> Request {
    let mut keys = Keys::with_capacity(layout, ops.len());
    let mut head = Head::new(number.as_ref().map_or(0, |(number, _)| *number), redis_now);
    let mut records: Vec<Record> = Vec::new();
    let mut was_lone_take = false;
    for op in ops {
        let (last_step, details) = describe(op.action, sent);
        let (first, is_lone_take) = (records.len(), op.claims.len() == 1 && last_step == Step::Take);
        let is_too_late = matches!(op.action, Action::Add { until: Some(until) } if until <= sent);
        for (position, claim) in op.claims.iter().enumerate() {
            let (first_state, set) = keys.place(claim.borrow());
            let record = Record {
                step: if position + 1 < op.claims.len() { Step::Judge } else { last_step },
                details,
                terms_at: head.place(&claim.rule, op.purpose()),
                first_state,
                count: 1,
                set,
                amount: if is_too_late { 0 } else { claim.cost },
                ticket: op.ticket,
            };
            match records.last_mut() {
                Some(run) if was_lone_take && is_lone_take && run.next() == record => run.count += 1,
                _ => records.push(record),
            }
        }
        if last_step == Step::Take {
            for judged in first..first + op.claims.len().saturating_sub(1) {
                records.push(Record { step: Step::Confirm, ..records[judged] });
            }
        }
        was_lone_take = is_lone_take;
    }

    let mut batch = head.finish(keys.states.len() as u16);
    keys.states.extend(number.map(|(_, reply_key)| reply_key.into()));
    records.into_iter().for_each(|record| record.put(&mut batch, keys.states.len() as u16));
    keys.states.append(&mut keys.sets);
    Request { keys: keys.states, batch: batch.into() }
}

impl<'a> Keys<'a> {
    fn with_capacity(layout: &'a Layout, states: usize) -> Self {
        Self {
            layout,
            text: BytesMut::with_capacity(states * 96),
            places: HashMap::with_capacity(states),
            states: Vec::with_capacity(states + 1),
            sets: Vec::new(),
        }
    }

    /// The places of a claim's state and of its sorted set.
    fn place(&mut self, claim: Claim<'_>) -> (u16, Option<u16>) {
        *self.places.entry(claim.state_id()).or_insert_with(|| {
            self.layout.write_state_key(&mut self.text, claim.rule, claim.client);
            let key = self.text.split().freeze();
            let set = claim.rule.has_set().then(|| {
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

    /// Sorted sets come after `other_keys` in `KEYS`.
    fn put(self, batch: &mut Vec<u8>, other_keys: u16) {
        batch.put_u8(self.step as u8);
        for number in
            [self.terms_at, self.first_state, self.count, self.set.map_or(0, |set| other_keys + set)]
        {
            batch.put_u16_le(number);
        }
        put_numbers(batch, [self.amount as i64, self.ticket.0 as i64]);
        self.details.into_iter().for_each(|details| put_numbers(batch, details));
    }
}

impl<'a, N: Fn() -> Micros> Head<'a, N> {
    fn new(number: u64, redis_now: N) -> Self {
        let mut batch = Vec::with_capacity(256);
        put_numbers(&mut batch, [number as i64]);
        // For `finish` to fill in.
        batch.put_u32_le(0);
        Self { batch, written: Vec::new(), redis_now }
    }

    fn place(&mut self, rule: &'a Rule, purpose: Purpose) -> u16 {
        let known = self.written.iter().find(|known| std::ptr::eq(known.0, rule) && known.1 == purpose);
        if let Some(&(.., place)) = known {
            return place;
        }
        let place = self.next_place();
        self.put(&Terms::of(rule, purpose));
        self.written.push((rule, purpose, place));
        place
    }

    fn put(&mut self, terms: &Terms<'_>) {
        let (rule, batch) = (terms.rule, &mut self.batch);
        let flags = u8::from(rule.policy().shadow) | u8::from(rule.is_measured()) << 1;
        batch.put_slice(&[rule.shape as u8, flags]);
        put_numbers(
            batch,
            [terms.capacity as i64, rule.window, rule.window + terms.lead, terms.ban, terms.hold],
        );
        if let Budget::Calendar { period, timezone, .. } = rule.budget() {
            let current = calendar::period_at((self.redis_now)(), *period, timezone);
            put_numbers(batch, [current.start, current.end, rule.window_end(current.end)]);
        } else if rule.shape == Shape::Bucket {
            // What drains in a microsecond, in `max_wait` and in `warmup`.
            for span in [1, terms.max_wait, rule.warmup] {
                batch.put_f64_le(span as f64 * rule.refill as f64);
            }
        }
    }

    fn next_place(&self) -> u16 {
        self.batch.len() as u16 + 1
    }

    fn finish(mut self, states: u16) -> Vec<u8> {
        let counts = [states, self.next_place()].map(u16::to_le_bytes);
        self.batch[8..12].copy_from_slice(counts.as_flattened());
        self.batch
    }
}

/// The step for an op's last claim, and its details.
fn describe(action: Action, sent: Micros) -> (Step, Option<[i64; 4]>) {
    let (step, details) = match action {
        Action::Take { charge: true, .. } => return (Step::Take, None),
        Action::Take { charge: false, .. } => return (Step::Peek, None),
        Action::Refund(Receipt { born, mark, held, charged_at }) => {
            (Step::Refund, [charged_at, born, mark, held as i64])
        }
        Action::Add { until } => (Step::Add, [until.map_or(NONE, |until| until - sent), 0, 0, 0]),
        Action::Renew => (Step::Add, [SLOT_LIFE, 0, 0, 0]),
        Action::Restore(Restore { returns, total, heard_at, intact_born }) => {
            (Step::Restore, [returns, intact_born.unwrap_or(NONE), heard_at, total as i64])
        }
        Action::RestoreBan { until, heard_at } => {
            (Step::RestoreBan, [until - sent, 0, heard_at.unwrap_or(NONE), 0])
        }
        Action::Ban(span) => (Step::Ban, [span, 0, 0, 0]),
        Action::Reset => (Step::Reset, [0; 4]),
    };
    (step, Some(details))
}

fn put_numbers<const N: usize>(bytes: &mut Vec<u8>, numbers: [i64; N]) {
    numbers.into_iter().for_each(|number| bytes.put_f64_le(number as f64));
}
