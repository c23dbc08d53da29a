//! A debt that drains at a steady rate: the token bucket and the leaky bucket.
//!
//! An interval between permits, rounded to microseconds, would be far off at high rates. So a
//! permit is `window` units of debt and each microsecond drains `refill` units. Both are whole
//! numbers, and no fraction is lost. They are doubles because the Lua twin has nothing else.

use super::terms::{Fit, Terms};
use crate::clock::{Micros, micros};
use crate::config::MAX_SPAN;
use crate::limit::rule::Rule;

/// Turn numbers wrap here.
const TURNS: u32 = 1 << 31;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bucket {
    pub debt: f64,
    /// Recent use, which cools only while there is no debt. Zero is cold.
    pub warmth: f64,
    /// The moment that the two above are true for.
    pub at: Micros,
    pub turn: u32,
}

impl Bucket {
    /// Returns whether the bucket is full and cold.
    pub(super) fn drain(&mut self, rule: &Rule, now: Micros) -> bool {
        let drained = (now - self.at).max(0) as f64 * rule.refill as f64;
        self.warmth = (self.warmth - (drained - self.debt).max(0.0)).max(0.0);
        self.debt = (self.debt - drained).max(0.0);
        self.at = self.at.max(now);
        self.debt == 0.0 && self.warmth == 0.0
    }

    /// `room` is how many permits may be in use before this request.
    pub(super) fn fit(&self, terms: &Terms<'_>, room: u64, held: u64) -> Fit {
        let rule = terms.rule;
        let patience = terms.max_wait as f64 * rule.refill as f64;
        let held_apart = if rule.is_measured() { 0 } else { held };
        let over = self.debt - units(rule, room) + units(rule, held_apart);
        let over_without_held = over - units(rule, held);
        if over <= patience && held_apart <= room {
            Fit::After(time_to_drain(rule, over))
        } else if over_without_held <= patience {
            Fit::Perhaps
        } else {
            Fit::NotFor(time_to_drain(rule, over - patience))
        }
    }

    /// Takes a turn and returns its number. A cold bucket charges up to three times the debt.
    pub(super) fn spend(&mut self, rule: &Rule, permits: u64) -> i64 {
        if rule.warmup > 0 {
            let warm = rule.warmup as f64 * rule.refill as f64;
            // The surcharge falls in a straight line to nothing at half warm; this is its area.
            let surcharge_left = |warmth: f64| {
                let gap = (warm / 2.0 - warmth).max(0.0);
                gap * gap / (warm / 2.0)
            };
            let warmer = (self.warmth + units(rule, permits)).min(warm);
            self.debt += (surcharge_left(self.warmth) - surcharge_left(warmer)).ceil();
            self.warmth = warmer;
        }
        self.owe(rule, permits)
    }

    pub(super) fn owe(&mut self, rule: &Rule, permits: u64) -> i64 {
        self.debt += units(rule, permits);
        self.turn = self.turn.wrapping_add(1) % TURNS;
        self.turn.into()
    }

    /// Whether turns have been promised that are still to come.
    pub(super) fn has_queue(&self, rule: &Rule) -> bool {
        rule.max_wait > 0 && self.debt > units(rule, rule.capacity)
    }

    pub(super) fn undo_turn(&mut self, rule: &Rule, permits: u64) {
        self.debt = (self.debt - units(rule, permits)).max(0.0);
        self.turn = self.turn.wrapping_sub(1) % TURNS;
    }

    /// Gives back a charge that is `age` old. All that has drained since may have been its debt, and
    /// giving that back as well would pay for other charges.
    pub(super) fn refund_undrained(&mut self, rule: &Rule, permits: u64, age: Micros) {
        let undrained = units(rule, permits) - age.max(0) as f64 * rule.refill as f64;
        self.debt = (self.debt - undrained.max(0.0)).max(0.0);
    }

    pub(super) fn used(&self, rule: &Rule) -> u64 {
        round_up(self.debt / rule.window as f64).unsigned_abs()
    }

    pub(super) fn full_at(&self, rule: &Rule, held: u64) -> Micros {
        self.at + time_to_drain(rule, self.debt + units(rule, held))
    }

    pub(super) fn idle_at(&self, rule: &Rule, held: u64, held_until: Micros) -> Micros {
        let start = if held > 0 { held_until } else { self.at };
        start + time_to_drain(rule, self.debt + self.warmth + units(rule, held))
    }
}

fn units(rule: &Rule, permits: u64) -> f64 {
    permits as f64 * rule.window as f64
}

fn time_to_drain(rule: &Rule, debt: f64) -> Micros {
    if debt > 0.0 { round_up(debt / rule.refill as f64).min(micros(MAX_SPAN)) } else { 0 }
}

/// `f64::ceil` is a library call on plain x86-64, and every check needs several.
fn round_up(value: f64) -> i64 {
    let whole = value as i64;
    whole.saturating_add(i64::from((whole as f64) < value))
}
