//! One client's count while the store is away.
//!
//! Counting carries on from the state that was last seen, so an outage hands out no fresh budget. A
//! replica with a share of the budget counts each request several times over, to stand for what the
//! others admit. What it really admitted is kept apart, and charged to the store once that is back.

use crate::clock::Micros;
use crate::limit::algorithm::{Purpose, Receipt, State, Terms};
use crate::limit::reading::Reading;
use crate::limit::rule::{Rule, Shape};

/// Its times are on the state's clock.
pub struct OutageCount {
    /// Tells this count from a later outage's.
    pub began: Micros,
    /// What the whole fleet is assumed to have used.
    pub estimate: State,
    /// What the store has not been told. A bucket's is weighted, so that it drains at this replica's share.
    owed: State,
    weight: f64,
    /// The fraction of a permit that weighting has left over.
    carry: f64,
    /// The charges that are open or were kept.
    charges: u64,
    owes_ban: bool,
}

/// A charge on the estimate.
#[derive(Clone, Copy, Default)]
pub struct Reserved {
    pub receipt: Receipt,
    pub permits: u64,
}

/// What the store has to be told.
pub struct Debt {
    /// Permits, each with the time when they return.
    pub charges: Vec<(u64, Micros)>,
    pub banned_until: Option<Micros>,
}

impl OutageCount {
    pub fn new(rule: &Rule, known: &State, weight: f64, now: Micros) -> Self {
        let (estimate, owed) = (known.clone(), known.sequel(rule));
        Self { began: now, estimate, owed, weight, carry: 0.0, charges: 0, owes_ban: false }
    }

    /// Judges `cost` and, with `charge`, reserves it if it fits. `known` permits were in use before.
    pub fn take(
        &mut self,
        rule: &Rule,
        (cost, known): (u64, u64),
        purpose: Purpose,
        charge: bool,
        now: Micros,
    ) -> (Reading, Option<Reserved>) {
        self.estimate.advance(rule, now);
        self.owed.advance(rule, now);
        let permits = (cost as f64 * self.weight).ceil() as u64;
        // A share that is less than one request would otherwise let nobody in at all.
        let needed = if self.charges == 0 { cost } else { permits.min(rule.capacity).max(cost) };
        // Running out of a share is no offence. Only what is known to be used can earn a ban.
        let mut terms = Terms::of(rule, purpose);
        if self.weight > 1.0 && known + self.really_owed(rule, self.owed.used(rule)) + cost <= rule.capacity {
            terms.ban = 0;
        }
        let ban_before = self.estimate.banned_until;
        let mut reading = self.estimate.judge(&terms, needed, now);
        self.owes_ban |= self.estimate.banned_until != ban_before;
        let reserved = (charge && reading.has_room()).then(|| {
            self.charges += 1;
            Reserved { receipt: self.estimate.charge(&terms, permits, now, &mut reading), permits }
        });
        reading.remaining = (reading.remaining as f64 / self.weight) as u64;
        (reading, reserved)
    }

    /// Ends a charge at `amount`. One that `allow` let pass has reserved nothing.
    pub fn settle(&mut self, rule: &Rule, reserved: Option<Reserved>, amount: u64, now: Micros) {
        self.estimate.advance(rule, now);
        self.owed.advance(rule, now);
        let exact = amount as f64 * self.weight + self.carry;
        self.carry = exact.fract();
        let mut weighted = exact as u64;
        match reserved {
            Some(Reserved { receipt, permits }) => {
                self.charges -= u64::from(amount == 0);
                self.estimate.settle(rule, receipt, permits, weighted, now);
            }
            // Without a limit a client could run up any debt, so it owes a whole budget at most.
            None if self.owed.used(rule) >= rule.capacity => weighted = 0,
            None if weighted > 0 => _ = self.estimate.add(rule, weighted, rule.window_end(now)),
            None => {}
        }
        if weighted > 0 {
            let (permits, until) = match rule.shape {
                Shape::Bucket => (weighted, now),
                Shape::Counter | Shape::Calendar => (amount, self.estimate.clear_at(rule)),
                _ => (amount, rule.window_end(now)),
            };
            self.owed.add(rule, permits, until);
        }
    }

    pub fn owes(&self, rule: &Rule) -> bool {
        self.owes_ban || self.owed.used(rule) > 0
    }

    /// Hands over what is owed.
    pub fn take_debt(&mut self, rule: &Rule, now: Micros) -> Debt {
        self.owed.advance(rule, now);
        let charges = self.owed.charges(rule).into_iter();
        let charges = charges.map(|(permits, until)| (self.really_owed(rule, permits), until)).collect();
        self.owed = self.owed.sequel(rule);
        Debt {
            charges,
            banned_until: std::mem::take(&mut self.owes_ban).then_some(self.estimate.banned_until),
        }
    }

    fn really_owed(&self, rule: &Rule, permits: u64) -> u64 {
        if rule.shape == Shape::Bucket { (permits as f64 / self.weight).round() as u64 } else { permits }
    }
}
