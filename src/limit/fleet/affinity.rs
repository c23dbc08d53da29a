//! Where a client's requests go, for dividing its budget among replicas that cannot talk to each other.
//!
//! An equal share would refuse a client that stays on one replica. But a replica sees a client only when
//! it serves it, so several can each believe that they serve most of it. A replica therefore takes the
//! largest of three shares, each of which adds up to no more than one budget across the fleet:
//!
//! - an equal share;
//! - the part of the whole budget that the client has lately used here;
//! - everything, if nobody else has served the client for a while and it is still coming here.
//!
//! A bucket's state goes as soon as it is full, which hides who else was there. So it lacks the third
//! share, and its second can add up to almost two budgets.

use crate::clock::{MILLISECOND, Micros};
use crate::limit::rule::{Rule, Shape};

/// Replicas agree on when an outage began to within this much.
pub const OUTAGE_START_ERROR: Micros = 1250 * MILLISECOND;
/// A busy key is charged in Redis at least this often.
const SHORTEST_GAP: Micros = 600 * MILLISECOND;
/// Lets a bucket's client keep its pace although that is only estimated.
const BUCKET_HEADROOM: f64 = 1.15;

/// Its times are on the state's clock.
#[derive(Default)]
pub struct Affinity {
    /// In a window, the fraction of what is in use that was served here. In a bucket, the permits that
    /// were served here, fading over the time that the bucket takes to refill.
    served: f32,
    /// Since when nobody else has written the state, or 0.
    alone_since: Micros,
    pub last_charge: Micros,
}

/// What a reply from the store shows.
pub struct Sighting {
    pub now: Micros,
    /// What this replica believed was in use, and what is after the step.
    pub used: (u64, u64),
    /// What the step charged.
    pub charged: u64,
    /// Some of what is in use can no longer come back, so the state will stay to show other writers.
    pub is_lasting: bool,
    pub was_written_by_others: bool,
    pub is_new_generation: bool,
}

impl Affinity {
    pub fn note(&mut self, rule: &Rule, replicas: u64, sighting: Sighting) {
        let Sighting { now, used, charged, .. } = sighting;
        self.count(rule, now, used, charged as f64);
        let is_unbroken =
            !sighting.is_new_generation || now - self.last_charge <= usual_gap(rule, replicas, now);
        if sighting.was_written_by_others || !is_unbroken {
            self.alone_since = 0;
        }
        if charged > 0 {
            self.last_charge = now;
            self.alone_since = if self.alone_since == 0 { now } else { self.alone_since };
        }
        if !sighting.is_lasting {
            self.alone_since = 0;
        }
    }

    /// Notes that `permits` more were served here, or fewer, while what is in use went from one to the other.
    pub fn count(&mut self, rule: &Rule, now: Micros, (before, after): (u64, u64), permits: f64) {
        let served = f64::from(self.served);
        self.served = match rule.shape {
            Shape::Bucket if permits > 0.0 => served * self.fading(rule, now) + permits,
            Shape::Bucket => served + permits,
            _ => ((served * before as f64 + permits) / after.max(1) as f64).min(1.0),
        }
        .max(0.0) as f32;
    }

    /// Whether there is something to remember after a bucket is full again.
    pub fn has_pace(&self, rule: &Rule) -> bool {
        rule.shape == Shape::Bucket && self.served > 1.5
    }

    /// How many times this replica counts each request in an outage that began at `start`, with `used`
    /// permits in use. That is one over its share.
    pub fn weight(&self, rule: &Rule, replicas: u64, start: Micros, used: u64) -> f64 {
        let (served, capacity) = (f64::from(self.served), rule.capacity as f64);
        let gap = usual_gap(rule, replicas, start);
        // Two replicas cannot both pass this: the later charge would fall into the other's time alone.
        let is_home = self.alone_since > 0
            && self.last_charge - self.alone_since >= gap + OUTAGE_START_ERROR
            && start - self.last_charge <= gap;
        let share = match rule.shape {
            Shape::Bucket => BUCKET_HEADROOM * served * self.fading(rule, start) / (capacity + used as f64),
            _ if is_home => 1.0,
            _ => served * used as f64 / capacity,
        };
        share.recip().min(replicas as f64).max(1.0)
    }

    fn fading(&self, rule: &Rule, now: Micros) -> f64 {
        (-((now - self.last_charge).max(0) as f64) / rule.renewal(now).max(1) as f64).exp()
    }
}

/// The longest pause of a client that is still coming. One that is slower needs only an equal share.
fn usual_gap(rule: &Rule, replicas: u64, now: Micros) -> Micros {
    let gap = 2.0 * replicas as f64 * rule.renewal(now) as f64 / rule.capacity.max(1) as f64;
    (gap as Micros).clamp(SHORTEST_GAP, Micros::MAX / 2)
}
