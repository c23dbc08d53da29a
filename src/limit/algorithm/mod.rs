//! One client's state under one rule, and the steps on it: advance, judge, charge, settle.
//!
//! The steps read no clock and know no store. `lua/` holds their twin, which only decides and
//! writes: Redis returns the state that it judged, and every figure a client sees is derived here.

mod ask;
mod bucket;
pub(super) mod calendar;
mod counter;
mod runs;
#[cfg(test)]
pub(super) mod tests;

pub(super) use ask::{Ask, LEASE_LIFE, Purpose};
pub(super) use bucket::Bucket;
pub(super) use counter::Counter;
pub(super) use runs::Runs;

use super::rule::{Rule, Shape};
use super::{Reading, Verdict};
use crate::clock::{Micros, SECOND};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct State {
    /// Names this generation of the state, so that a stale receipt gives nothing back.
    pub born: Micros,
    /// Permits that are charged but may come back.
    pub held: u64,
    /// When those count as spent, if nobody has settled them.
    pub held_until: Micros,
    pub banned_until: Micros,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Usage {
    Counter(Counter),
    Bucket(Bucket),
    Runs(Runs),
}

/// Says where a charge went, and how much of it is held.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Receipt {
    pub born: Micros,
    /// When a window returns the charge, or a bucket's turn number.
    pub mark: i64,
    pub held: u64,
}

enum Fit {
    After(Micros),
    /// Only charges that may come back are in the way.
    Perhaps,
    NotFor(Micros),
}

impl State {
    pub fn new(rule: &Rule) -> Self {
        let usage = match rule.shape {
            Shape::Counter | Shape::Calendar | Shape::Slots => Usage::Counter(Counter::default()),
            Shape::Bucket => Usage::Bucket(Bucket::default()),
            Shape::Slices | Shape::Log => Usage::Runs(Runs::default()),
        };
        Self { born: 0, held: 0, held_until: 0, banned_until: 0, usage }
    }

    /// Lets time pass. Every other step expects this to have run for the same `now`.
    pub fn advance(&mut self, rule: &Rule, now: Micros) {
        if self.held > 0 && self.held_until <= now {
            if let Usage::Bucket(bucket) = &mut self.usage {
                bucket.drain(rule, self.held_until);
                bucket.owe(rule, self.held);
                self.born = self.held_until;
            }
            self.held = 0;
        }
        let idle = match &mut self.usage {
            Usage::Bucket(bucket) => bucket.drain(rule, now) && self.held == 0,
            Usage::Counter(counter) => still_held(&mut self.held, counter.expire(now)),
            Usage::Runs(runs) => still_held(&mut self.held, runs.expire(now)),
        };
        if idle {
            self.born = now;
        }
    }

    /// Says whether `ask` fits, and starts a ban if it earns one. Charges nothing.
    pub fn judge(&mut self, ask: Ask<'_>, now: Micros) -> Reading {
        let mut reading = self.verdict(ask, now);
        self.measure(ask.rule, now, &mut reading);
        reading
    }

    /// The same, for a caller that will charge or [`measure`](Self::measure) next.
    pub fn verdict(&mut self, ask: Ask<'_>, now: Micros) -> Reading {
        let refusal = if ask.rule.policy().shadow { Verdict::ShadowRefused } else { Verdict::Refused };
        let (mut verdict, mut wait) = match self.fit(ask, now) {
            Fit::After(0) => (Verdict::Allowed, 0),
            Fit::After(_) if ask.rule.policy().shadow => (Verdict::Allowed, 0),
            Fit::After(wait) => (Verdict::Delayed, wait),
            Fit::Perhaps => (refusal, SECOND),
            Fit::NotFor(wait) => {
                if ask.ban() > 0 && self.banned_until <= now {
                    self.banned_until = now + ask.ban();
                }
                (refusal, wait)
            }
        };
        let banned = self.banned_until > now;
        if banned {
            let wait_for_room = if verdict == refusal { wait } else { 0 };
            (verdict, wait) = (refusal, wait_for_room.max(self.banned_until - now));
        }
        Reading { verdict, wait, banned, ..Reading::default() }
    }

    fn fit(&self, ask: Ask<'_>, now: Micros) -> Fit {
        let Some(room) = ask.capacity().checked_sub(ask.cost) else {
            let never = match ask.rule.shape {
                Shape::Slots => SECOND,
                _ => ask.rule.window_end(now) - now,
            };
            return Fit::NotFor(never);
        };
        let used = match &self.usage {
            Usage::Bucket(bucket) => return bucket.fit(ask, room, self.held),
            Usage::Counter(counter) => counter.used,
            Usage::Runs(runs) => runs.used(),
        };
        match (used.saturating_sub(room), &self.usage) {
            (0, _) => Fit::After(0),
            (excess, _) if excess <= self.held || ask.rule.shape == Shape::Slots => Fit::Perhaps,
            (excess, Usage::Runs(runs)) => Fit::NotFor(runs.returned_by(excess) - now),
            _ => Fit::NotFor(self.clear_at(ask.rule) - now),
        }
    }

    /// Charges what [`judge`](Self::judge) allowed, and brings its reading up to date.
    pub fn charge(&mut self, ask: Ask<'_>, now: Micros, reading: &mut Reading) -> Receipt {
        let held = if ask.hold() > 0 { ask.cost } else { 0 };
        let mark = match &mut self.usage {
            // A held permit may be spent at any moment, so it must not start to refill yet.
            Usage::Bucket(_) if held > 0 => 0,
            Usage::Bucket(bucket) => bucket.take(ask.rule, ask.cost),
            Usage::Counter(counter) if counter.used > 0 => counter.add(ask.cost, counter.ends),
            _ => self.backfill(ask.rule, ask.cost, ask.rule.window_end(now) + ask.lead()),
        };
        if held > 0 {
            self.held += held;
            self.held_until = self.held_until.max(now + ask.hold());
        }
        self.measure(ask.rule, now, reading);
        Receipt { born: self.born, mark, held }
    }

    /// Charges without asking. A window gives the permits back at `until`.
    pub fn backfill(&mut self, rule: &Rule, permits: u64, until: Micros) -> i64 {
        match &mut self.usage {
            Usage::Bucket(bucket) => bucket.owe(rule, permits),
            Usage::Counter(counter) if rule.shape == Shape::Slots => counter.add(permits, counter::NEVER),
            Usage::Counter(counter) => counter.add(permits, until),
            Usage::Runs(runs) if rule.shape == Shape::Log => runs.add(permits, until),
            Usage::Runs(runs) => {
                let slices = (until - self.born + rule.slice() - 1) / rule.slice();
                runs.add(permits, self.born + slices * rule.slice())
            }
        }
    }

    /// Ends a charge's hold and gives `refund` of it back, unless what it was charged to is gone.
    pub fn settle(&mut self, rule: &Rule, receipt: Receipt, refund: u64) {
        if receipt.born != self.born {
            return;
        }
        self.held = self.held.saturating_sub(receipt.held);
        match &mut self.usage {
            Usage::Bucket(bucket) if receipt.held > refund => {
                bucket.owe(rule, receipt.held - refund);
            }
            Usage::Bucket(_) if receipt.held > 0 => {}
            Usage::Bucket(bucket) => bucket.return_turn(rule, receipt.mark, refund),
            Usage::Counter(counter) => counter.used = counter.used.saturating_sub(refund),
            Usage::Runs(runs) => runs.remove(refund, receipt.mark),
        }
    }

    /// Fills in how much is left and when all of it is back.
    pub fn measure(&self, rule: &Rule, now: Micros, reading: &mut Reading) {
        let used = self.used(rule);
        reading.remaining = if reading.banned { 0 } else { rule.capacity.saturating_sub(used) };
        reading.reset = match rule.shape {
            Shape::Slots => SECOND * Micros::from(used > 0),
            _ => (self.clear_at(rule) - now).max(0),
        };
        if !reading.has_room() {
            reading.reset = reading.reset.max(reading.wait);
        }
    }

    pub fn used(&self, rule: &Rule) -> u64 {
        match &self.usage {
            Usage::Counter(counter) => counter.used,
            Usage::Bucket(bucket) => bucket.used(rule).saturating_add(self.held),
            Usage::Runs(runs) => runs.used(),
        }
    }

    fn clear_at(&self, rule: &Rule) -> Micros {
        match &self.usage {
            Usage::Counter(counter) if counter.used == 0 => 0,
            Usage::Counter(counter) => counter.ends,
            Usage::Bucket(bucket) => bucket.full_at(rule, self.held),
            Usage::Runs(runs) => runs.last_return(),
        }
    }

    /// When this state becomes the same as a new one.
    pub fn expires_at(&self, rule: &Rule) -> Micros {
        let idle_at = match &self.usage {
            Usage::Bucket(bucket) => bucket.idle_at(rule, self.held, self.held_until),
            _ => self.clear_at(rule),
        };
        idle_at.max(self.banned_until)
    }

    /// An empty state for this one's last `cost` and what follows it, on a clock `shift` ahead.
    /// A bucket drains one debt at a time, so the sequel starts to once the earlier debt is gone.
    pub fn sequel(&self, rule: &Rule, cost: u64, shift: Micros) -> Self {
        let mut sequel = Self::new(rule);
        if let (Usage::Bucket(earlier), Usage::Bucket(later)) = (&self.usage, &mut sequel.usage) {
            later.at = earlier.full_without(rule, cost) + shift;
        }
        sequel
    }

    /// What is in use, as charges that [`backfill`](Self::backfill) takes.
    pub fn charges(&self, rule: &Rule) -> Vec<(u64, Micros)> {
        match (&self.usage, self.used(rule)) {
            (_, 0) => Vec::new(),
            (Usage::Runs(runs), _) => runs.iter().collect(),
            (_, used) => vec![(used, self.clear_at(rule))],
        }
    }
}

/// Held permits leave a window with the rest. Returns whether the window is empty.
fn still_held(held: &mut u64, used: u64) -> bool {
    *held = used.min(*held);
    used == 0
}
