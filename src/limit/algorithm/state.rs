//! The steps that all algorithms share. What differs between them is the form of [`Usage`].

use super::bucket::Bucket;
use super::counter::{self, Counter, Total};
use super::runs::Runs;
use super::terms::{Fit, SHORT_HOLD, Terms};
use crate::clock::{Micros, SECOND};
use crate::limit::reading::{Reading, Verdict};
use crate::limit::rule::{Rule, Shape};

#[derive(Clone, Debug, PartialEq)]
pub struct State {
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
pub enum Usage {
    Counter(Counter),
    Bucket(Bucket),
    Runs(Runs),
}

/// Says where a charge went, and how much of it is held.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Receipt {
    pub born: Micros,
    /// When a window returns the charge, or a bucket's turn number.
    pub mark: i64,
    pub held: u64,
    pub charged_at: Micros,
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

    /// Forgets what is in use, and any ban. A calendar keeps its last period's total, which may yet be billed.
    pub fn reset(&mut self, rule: &Rule, now: Micros) {
        self.advance(rule, now);
        let old = std::mem::replace(self, Self::new(rule));
        if let (Usage::Counter(old), Usage::Counter(new)) = (old.usage, &mut self.usage) {
            new.last_period = old.last_period;
        }
    }

    /// Lets time pass. Every other step expects this to have run for the same `now`.
    pub fn advance(&mut self, rule: &Rule, now: Micros) {
        if self.held > 0 && self.held_until <= now {
            if let Usage::Bucket(bucket) = &mut self.usage
                && !rule.is_measured()
            {
                bucket.drain(rule, self.held_until);
                bucket.owe(rule, self.held);
                self.born = self.held_until;
            }
            self.held = 0;
        }
        let idle = match &mut self.usage {
            Usage::Bucket(bucket) if rule.is_measured() => {
                let is_full = bucket.drain(rule, now);
                self.held *= u64::from(!is_full);
                is_full
            }
            Usage::Bucket(bucket) => bucket.drain(rule, now) && self.held == 0,
            Usage::Counter(counter) => {
                if rule.shape == Shape::Calendar {
                    counter.close_period(now);
                }
                still_held(&mut self.held, counter.expire(now))
            }
            Usage::Runs(runs) => still_held(&mut self.held, runs.expire(now)),
        };
        if idle {
            self.born = now;
        }
    }

    /// Says whether `cost` fits, and starts a ban if it earns one. Charges nothing.
    pub fn judge(&mut self, terms: &Terms<'_>, cost: u64, now: Micros) -> Reading {
        let mut reading = self.verdict(terms, cost, now);
        self.measure(terms.rule, now, &mut reading);
        reading
    }

    /// The same, for a caller that will charge or [`measure`](Self::measure) next.
    pub fn verdict(&mut self, terms: &Terms<'_>, cost: u64, now: Micros) -> Reading {
        let is_shadow = terms.rule.policy().shadow;
        let refusal = if is_shadow { Verdict::ShadowRefused } else { Verdict::Refused };
        let (mut verdict, mut wait) = match self.fit(terms, cost, now) {
            Fit::After(wait) if wait == 0 || is_shadow || terms.rule.paces() => (Verdict::Allowed, 0),
            Fit::After(wait) => (Verdict::Delayed, wait),
            Fit::Perhaps => (refusal, SECOND),
            Fit::NotFor(wait) => {
                if terms.ban > 0 && self.banned_until <= now {
                    self.banned_until = now + terms.ban;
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

    fn fit(&self, terms: &Terms<'_>, cost: u64, now: Micros) -> Fit {
        let rule = terms.rule;
        let Some(room) = terms.capacity.checked_sub(cost) else {
            return Fit::NotFor(if rule.shape == Shape::Slots { SECOND } else { rule.window_end(now) - now });
        };
        let used = match &self.usage {
            Usage::Bucket(bucket) => return bucket.fit(terms, room, self.held),
            Usage::Counter(counter) => counter.used,
            Usage::Runs(runs) => runs.used(),
        };
        match (used.saturating_sub(room), &self.usage) {
            (0, _) => Fit::After(0),
            (excess, _) if excess <= self.held || rule.shape == Shape::Slots => Fit::Perhaps,
            (excess, Usage::Runs(runs)) => Fit::NotFor(runs.returned_by(excess) - now),
            _ => Fit::NotFor(self.clear_at(rule) - now),
        }
    }

    /// Charges what [`judge`](Self::judge) allowed, and brings its reading up to date.
    pub fn charge(&mut self, terms: &Terms<'_>, cost: u64, now: Micros, reading: &mut Reading) -> Receipt {
        let (rule, held) = (terms.rule, if terms.hold > 0 { cost } else { 0 });
        let mark = match &mut self.usage {
            // A held permit may be spent at any moment, so it must not start to refill yet. But a
            // measured one is spent while it is held, and a long stream would waste the refill.
            Usage::Bucket(_) if held > 0 && !rule.is_measured() => 0,
            Usage::Bucket(bucket) => bucket.spend(rule, cost),
            Usage::Counter(counter) if counter.used > 0 => counter.add(cost, counter.ends),
            _ => self.add(rule, cost, rule.window_end(now) + terms.lead),
        };
        if held > 0 {
            self.held += held;
            self.held_until = self.held_until.max(now + terms.hold);
        }
        self.measure(rule, now, reading);
        Receipt { born: self.born, mark, held, charged_at: now }
    }

    /// Charges without asking. A window gives the permits back at `until`.
    pub fn add(&mut self, rule: &Rule, permits: u64, until: Micros) -> i64 {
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

    /// Ends a charge of `cost` at `amount`. What it used beyond its cost is charged as of now.
    pub fn settle(&mut self, rule: &Rule, receipt: Receipt, cost: u64, amount: u64, now: Micros) {
        self.refund(rule, receipt, cost.saturating_sub(amount), now);
        if amount > cost {
            self.add(rule, amount - cost, rule.window_end(now));
        }
    }

    /// Ends a charge's hold and gives `refund` of it back, unless what it was charged to is gone.
    pub fn refund(&mut self, rule: &Rule, receipt: Receipt, refund: u64, now: Micros) {
        let is_current = receipt.born == self.born;
        if is_current {
            self.held = self.held.saturating_sub(receipt.held);
        }
        match &mut self.usage {
            Usage::Counter(counter) if is_current => counter.used = counter.used.saturating_sub(refund),
            Usage::Counter(Counter { last_period, .. }) if last_period.ended == receipt.mark => {
                last_period.used = last_period.used.saturating_sub(refund);
            }
            Usage::Runs(runs) if is_current => runs.remove(refund, receipt.mark),
            Usage::Bucket(bucket) if rule.is_measured() => {
                bucket.undo_turn(rule, refund * u64::from(is_current))
            }
            Usage::Bucket(bucket) if is_current && receipt.held > refund => {
                bucket.spend(rule, receipt.held - refund);
            }
            Usage::Bucket(_) if is_current && receipt.held > 0 => {}
            Usage::Bucket(bucket) if is_current && refund > 0 && receipt.mark == i64::from(bucket.turn) => {
                bucket.undo_turn(rule, refund);
            }
            // In a queue the later turns are promised already. A hold that runs out starts a generation, in
            // which the held permits are debt. In one that started any sooner, they are not there at all.
            Usage::Bucket(bucket)
                if !bucket.has_queue(rule)
                    && (receipt.held == 0 || self.born >= receipt.charged_at + SHORT_HOLD) =>
            {
                bucket.refund_undrained(rule, refund, now - receipt.charged_at);
            }
            _ => {}
        }
    }

    /// Fills in how much is left and when all of it is back.
    pub fn measure(&self, rule: &Rule, now: Micros, reading: &mut Reading) {
        let used = self.used(rule);
        reading.used = used;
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
            Usage::Bucket(bucket) => bucket.used(rule).saturating_add(self.held_apart(rule)),
            Usage::Runs(runs) => runs.used(),
        }
    }

    /// The held permits that are not among a bucket's debt.
    fn held_apart(&self, rule: &Rule) -> u64 {
        if rule.is_measured() { 0 } else { self.held }
    }

    /// What was used in the calendar period before the one that holds `now`.
    pub fn previous(&self, rule: &Rule, now: Micros) -> u64 {
        match self.usage {
            Usage::Counter(Counter { last_period: Total { used: used @ 1.., ended }, .. })
                if now < rule.window_end(ended) =>
            {
                used
            }
            _ => 0,
        }
    }

    /// When everything that is in use has returned.
    pub fn clear_at(&self, rule: &Rule) -> Micros {
        match &self.usage {
            Usage::Counter(counter) if counter.used == 0 => 0,
            Usage::Counter(counter) => counter.ends,
            Usage::Bucket(bucket) => bucket.full_at(rule, self.held_apart(rule)),
            Usage::Runs(runs) => runs.last_return(),
        }
    }

    /// When this state becomes the same as a new one.
    pub fn expires_at(&self, rule: &Rule) -> Micros {
        let idle_at = match &self.usage {
            Usage::Bucket(bucket) => bucket.idle_at(rule, self.held_apart(rule), self.held_until),
            // A period's total is kept through the next period.
            Usage::Counter(counter) if rule.shape == Shape::Calendar => {
                let ended = if counter.used > 0 { counter.ends } else { counter.last_period.ended };
                if ended > 0 { ended + rule.window } else { 0 }
            }
            _ => self.clear_at(rule),
        };
        idle_at.max(self.banned_until)
    }

    /// An empty state for what is charged on top of this one. A bucket drains one debt at a time, so
    /// the sequel starts to drain once this one's debt is gone.
    pub fn sequel(&self, rule: &Rule) -> Self {
        let mut sequel = Self::new(rule);
        if let (Usage::Bucket(earlier), Usage::Bucket(later)) = (&self.usage, &mut sequel.usage) {
            later.at = earlier.full_at(rule, 0);
        }
        sequel
    }

    /// What is in use, oldest first, as the permits and times that [`add`](Self::add) takes.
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
