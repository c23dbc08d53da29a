//! What the script answers: the call's number and Redis's time, then each op's part. For a take that is
//! the state that each claim found, and [`NOT_TAKEN`] unless it went through. For any other op it is the
//! state that it left, and when that had last been written.

use bytes::Buf;

use crate::clock::Micros;
use crate::limit::algorithm::{Bucket, Counter, Runs, State, Total, Usage};
use crate::limit::fleet::store::{Action, Failure, Observed, Op};
use crate::limit::rule::{Rule, Shape};

const MISSING: u8 = 0;
const NOT_TAKEN: u8 = 255;
/// Added to a state's shape when the fields that few states need follow its tail.
const HAS_RARE: u8 = 128;
/// A log's cached state spreads the permits that its digest does not place over this many runs.
const DIGEST_RUNS: u64 = 8;

/// `None` means that the call with this `number` did not run.
pub fn decode(mut reply: &[u8], number: u64, ops: &[Op]) -> Result<Option<Vec<Observed>>, Failure> {
    let (answered, now) = whole(&mut reply).zip(whole(&mut reply)).ok_or(Failure::Unreadable)?;
    if answered as u64 != number || reply.is_empty() {
        return Ok(None);
    }
    decode_ops(reply, ops, now).map(Some).ok_or(Failure::Unreadable)
}

fn decode_ops(mut reply: &[u8], ops: &[Op], now: Micros) -> Option<Vec<Observed>> {
    let mut observed = Vec::with_capacity(ops.len());
    for op in ops {
        let first = observed.len();
        for claim in &op.claims {
            observed.push(decode_state(&mut reply, &claim.rule, now)?);
        }
        if !matches!(op.action, Action::Take { .. }) {
            observed.last_mut()?.written_at = whole(&mut reply)?;
        } else if reply.first() == Some(&NOT_TAKEN) {
            reply.advance(1);
        } else {
            observed[first..].iter_mut().for_each(|observed| observed.taken = true);
        }
    }
    reply.is_empty().then_some(observed)
}

/// A key's value, read at `now`. Anything but a state of this rule counts as missing, as in the script.
pub fn decode_stored(mut value: &[u8], rule: &Rule, now: Micros) -> Observed {
    decode_state(&mut value, rule, now).filter(|_| value.is_empty()).unwrap_or_else(|| missing(rule, now))
}

fn missing(rule: &Rule, now: Micros) -> Observed {
    Observed { state: State::new(rule), now, written_at: 0, taken: false }
}

/// A state as Redis stores it, or [`MISSING`].
fn decode_state(reply: &mut &[u8], rule: &Rule, now: Micros) -> Option<Observed> {
    let code = reply.try_get_u8().ok()?;
    if code == MISSING {
        return Some(missing(rule, now));
    }
    let (born, at, _expires) = (whole(reply)?, whole(reply)?, whole(reply)?);
    let (used, ends) = (amount(reply)?, whole(reply)?);
    let tail_length = reply.try_get_u16_le().ok()?;
    let mut tail = reply.split_off(..usize::from(tail_length))?;
    let (skew, held, held_until, banned_until) = match code.checked_sub(rule.shape as u8)? {
        0 => (0, 0, 0, 0),
        HAS_RARE => (whole(reply)?, whole(reply)? as u64, whole(reply)?, whole(reply)?),
        _ => return None,
    };
    let count = used.min(EXACT) as u64;
    let usage = match rule.shape {
        Shape::Counter | Shape::Calendar => {
            let total = whole(&mut tail).zip(whole(&mut tail));
            let last_period =
                total.map(|(used, ended)| Total { used: used as u64, ended }).unwrap_or_default();
            Usage::Counter(Counter { used: count, ends, last_period })
        }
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
    let state = State { born, held, held_until, banned_until, usage };
    Some(Observed { state, now: now + skew, written_at: at, taken: false })
}

fn decode_slices(tail: &[u8], width: Micros, born: Micros, ends: Micros) -> Runs {
    let last = (ends - born) / width;
    // With room for the charge that follows.
    let mut runs = Runs::with_capacity(tail.len() / 6 + 1);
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
