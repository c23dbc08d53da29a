//! The bytes between this replica and `lua/limit.lua`. All numbers are little-endian.
//!
//! A batch is one argument, since Redis and Lua pay for each: a count of terms and of states, the
//! terms, then a record for each target. The reply is Redis's time, then for each op the states that
//! its targets saw and a byte that says whether it was taken.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use foldhash::{HashMap, HashMapExt};

use super::layout::{Layout, SET_SUFFIX};
use crate::clock::Micros;
use crate::config::Budget;
use crate::limit::algorithm::{Ask, Bucket, Counter, Receipt, Runs, State, Usage, calendar};
use crate::limit::rule::{Rule, Shape};
use crate::limit::shared::{Action, Op, Seen};

/// A log's mirror spreads the permits that its digest does not place over this many runs.
const DIGEST_RUNS: u64 = 8;

pub struct Request {
    pub keys: Vec<Bytes>,
    pub batch: Bytes,
}

/// `now` is a guess at Redis's time, for calendars. It may be off by up to a period.
pub fn encode(layout: &Layout, ops: &[Op], now: impl Fn() -> Micros) -> Request {
    let mut terms: Vec<Ask<'_>> = Vec::new();
    let mut states = HashMap::with_capacity(ops.len());
    let (mut keys, mut set_keys) = (Vec::with_capacity(ops.len()), Vec::new());
    let mut names = BytesMut::with_capacity(ops.len() * 96);
    // Sorted sets follow the states in KEYS, so their places are only known once all are listed.
    let places: Vec<(u16, Option<u16>)> = (ops.iter().flat_map(|op| &op.targets))
        .map(|target| {
            *states.entry(target.claim().address()).or_insert_with(|| {
                layout.write_state_key(&mut names, &target.rule, target.client);
                let key = names.split().freeze();
                let set = matches!(target.rule.shape, Shape::Log | Shape::Slots).then(|| {
                    set_keys.push(Bytes::from([&key[..], SET_SUFFIX].concat()));
                    set_keys.len() as u16
                });
                keys.push(key);
                (keys.len() as u16, set)
            })
        })
        .collect();

    let mut records = Vec::with_capacity(places.len() * 24);
    let mut places = places.into_iter();
    for op in ops {
        for ((position, target), (state, set)) in op.targets.iter().enumerate().zip(&mut places) {
            let ask = op.ask(target);
            let same = |known: &Ask<'_>| std::ptr::eq(known.rule, ask.rule) && known.purpose == ask.purpose;
            let term = terms.iter().position(same).unwrap_or_else(|| {
                terms.push(ask);
                terms.len() - 1
            });
            let (code, details) = describe(op.action);
            records.put_slice(&[code, u8::from(position + 1 == op.targets.len())]);
            for index in [term as u16 + 1, state, set.map_or(0, |set| keys.len() as u16 + set)] {
                records.put_u16_le(index);
            }
            put_numbers(&mut records, [target.amount as i64, target.ticket.0 as i64]);
            if let Some((span, Receipt { born, mark, held })) = details {
                put_numbers(&mut records, [span, born, mark, held as i64]);
            }
        }
    }

    let mut batch = Vec::with_capacity(4 + terms.len() * 90 + records.len());
    batch.put_u16_le(terms.len() as u16);
    batch.put_u16_le(keys.len() as u16);
    terms.into_iter().for_each(|ask| put_terms(&mut batch, ask, &now));
    batch.put_slice(&records);
    keys.append(&mut set_keys);
    Request { keys, batch: batch.into() }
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

/// `None` if the reply does not fit the ops.
pub fn decode(mut reply: &[u8], ops: &[Op]) -> Option<Vec<Seen>> {
    let now = whole(&mut reply)?;
    let mut seen = Vec::with_capacity(ops.len());
    for op in ops {
        let first = seen.len();
        for target in &op.targets {
            seen.push(decode_state(&mut reply, &target.rule, now)?);
        }
        let taken = reply.try_get_u8().ok()? == 1;
        seen[first..].iter_mut().for_each(|seen| seen.taken = taken);
    }
    reply.is_empty().then_some(seen)
}

/// A state as Redis stores it, or one zero byte for none.
fn decode_state(reply: &mut &[u8], rule: &Rule, now: Micros) -> Option<Seen> {
    match reply.try_get_u8().ok()? {
        0 => return Some(Seen { state: State::new(rule), now, taken: false }),
        shape if shape == rule.shape as u8 => {}
        _ => return None,
    }
    let (born, at, skew) = (whole(reply)?, whole(reply)?, whole(reply)?);
    let (held, held_until, banned_until) = (whole(reply)? as u64, whole(reply)?, whole(reply)?);
    let (used, ends) = (amount(reply)?, whole(reply)?);
    let tail_length = reply.try_get_u16_le().ok()?;
    let mut tail = reply.split_off(..usize::from(tail_length))?;
    let count = used.min(EXACT) as u64;
    let usage = match rule.shape {
        Shape::Counter | Shape::Calendar => Usage::Counter(Counter { used: count, ends }),
        Shape::Slots => Usage::Counter(Counter::slots(count)),
        Shape::Bucket => Usage::Bucket(Bucket {
            debt: used,
            warmth: amount(&mut tail).unwrap_or(0.0),
            at,
            turn: ends as u32,
        }),
        Shape::Slices => Usage::Runs(decode_slices(tail, rule.slice(), born, ends)),
        Shape::Log => Usage::Runs(decode_digest(tail, count, ends).unwrap_or_default()),
    };
    Some(Seen { state: State { born, held, held_until, banned_until, usage }, now: now + skew, taken: false })
}

fn decode_slices(tail: &[u8], width: Micros, born: Micros, ends: Micros) -> Runs {
    let last = (ends - born) / width;
    let mut runs = Runs::with_capacity(tail.len() / 6);
    for mut run in tail.chunks_exact(6) {
        let slice = last - (last - Micros::from(run.get_u8())).rem_euclid(256);
        runs.add(run.get_uint_le(5), born + slice * width);
    }
    runs
}

/// Exact in the count and in the wait that was asked about. The rest only matters in an outage.
fn decode_digest(mut tail: &[u8], used: u64, ends: Micros) -> Option<Runs> {
    let (needed, returned) = ((whole(&mut tail)? as u64).min(used), whole(&mut tail)?);
    let mut runs = Runs::default();
    runs.add(needed, returned);
    let (rest, span) = (used - needed, (ends - returned).max(0));
    for step in 1..=DIGEST_RUNS {
        let permits = rest * step / DIGEST_RUNS - rest * (step - 1) / DIGEST_RUNS;
        runs.add(permits, returned + span * step as Micros / DIGEST_RUNS as Micros);
    }
    Some(runs)
}

const EXACT: f64 = (1u64 << 53) as f64;

fn amount(bytes: &mut &[u8]) -> Option<f64> {
    bytes.try_get_f64_le().ok().filter(|number| number.is_finite() && *number >= 0.0)
}

/// Bounded, so that no sum of these can overflow.
fn whole(bytes: &mut &[u8]) -> Option<i64> {
    amount(bytes).map(|number| number.min(EXACT) as i64)
}
