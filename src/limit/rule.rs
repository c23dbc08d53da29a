//! A budget and its policy, compiled into the numbers that the algorithms step with.

use std::sync::Arc;
use std::time::Duration;

use super::calendar;
use crate::clock::{MILLISECOND, Micros, SECOND, duration, micros};
use crate::config::{Budget, Charging, MAX_PERMITS, OnStoreFailure, Policy, Scope};
use crate::fingerprint::Fingerprint;

/// A sliding window counts in this many slices. A permit returns up to one slice late, or two if
/// it was leased.
pub(super) const SLICES: Micros = 100;
/// Redis forgets a slot that its replica has not renewed for this long.
pub(super) const SLOT_LIFE: Micros = 8 * SECOND;
/// One request costs at most this many whole budgets, so that a wild figure shuts nobody out for ever.
const MOST_BUDGETS: u64 = 100;

/// What a request asks of one rule.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub rule: &'a Arc<Rule>,
    pub client: Fingerprint,
    pub cost: u64,
}

/// A [`Claim`] that outlives its request.
#[derive(Clone, Debug)]
pub struct OwnedClaim {
    pub rule: Arc<Rule>,
    pub client: Fingerprint,
    pub cost: u64,
}

/// One budget for each client. Rules with the same name, algorithm and window share what was used.
#[derive(Debug)]
pub struct Rule {
    budget: Budget,
    policy: Policy,
    /// `NAME:ALGORITHM:WINDOW`, the part of a stored key that names this rule.
    pub(super) state_name: String,
    name_hash: u128,
    pub(super) shape: Shape,
    pub(super) capacity: u64,
    /// A bucket refills this many in each window.
    pub(super) refill: u64,
    /// For a calendar, its longest period.
    pub(super) window: Micros,
    pub(super) warmup: Micros,
    pub(super) max_wait: Micros,
    pub(super) ban: Micros,
}

/// The form of a rule's state. The numbers are stored in Redis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Counter = 1,
    Calendar = 2,
    Bucket = 3,
    Slices = 4,
    Log = 5,
    Slots = 6,
}

/// Names one client's state under one rule on this replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateId(pub u64, pub u64);

impl Rule {
    pub fn new(name: &str, budget: &Budget, policy: Policy) -> Arc<Self> {
        let (algorithm, shape) = match budget {
            Budget::SlidingWindow(_) => ("sw", Shape::Slices),
            Budget::SlidingLog(_) => ("sl", Shape::Log),
            Budget::FixedWindow(_) => ("fw", Shape::Counter),
            Budget::TokenBucket { .. } => ("tb", Shape::Bucket),
            Budget::LeakyBucket { .. } => ("lb", Shape::Bucket),
            Budget::Calendar { .. } => ("ca", Shape::Calendar),
            Budget::Concurrency(_) => ("cc", Shape::Slots),
        };
        let rate = budget.rate();
        let window = match budget {
            Budget::Calendar { period, .. } => calendar::longest(*period),
            _ => rate.map_or(SLOT_LIFE, |rate| micros(rate.window).max(MILLISECOND)),
        };
        let span = match budget {
            Budget::Calendar { period, timezone, .. } => calendar::name(*period, timezone),
            Budget::Concurrency(_) => "0".into(),
            _ => (window / MILLISECOND).to_string(),
        };
        // Requests, tokens and bytes do not add up, so a limit that changes between them starts afresh.
        let charging = match policy.charging {
            Charging::UpFront => "",
            Charging::Reserved => "r",
            Charging::AsUsed => "u",
        };
        let state_name = format!("{name}:{algorithm}{charging}:{span}");
        let refill = rate.map_or(budget.capacity(), |rate| rate.permits);
        Arc::new(Self {
            name_hash: Fingerprint::of(format!("{state_name}:{:?}", policy.scope)).bits(),
            state_name,
            shape,
            // A rate of zero refuses everything, whatever the burst.
            capacity: if refill == 0 { 0 } else { budget.capacity() },
            refill: refill.max(1),
            window,
            warmup: match budget {
                Budget::LeakyBucket { warmup, .. } => micros(*warmup),
                _ => 0,
            },
            max_wait: micros(policy.max_wait),
            // A full set of slots may come free at any moment, which is no ground for a ban.
            ban: if shape == Shape::Slots { 0 } else { micros(policy.ban) },
            budget: budget.clone(),
            policy,
        })
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The most that a client can spend at once.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The most that one request is charged, whatever it is said to have used.
    pub fn most_charged(&self) -> u64 {
        self.capacity.max(self.refill).saturating_mul(MOST_BUDGETS).min(MAX_PERMITS)
    }

    /// Whether it slows what a request uses, and lets the request itself in.
    pub fn paces(&self) -> bool {
        self.is_charged_as_used() && self.shape == Shape::Bucket
    }

    pub(super) fn is_charged_as_used(&self) -> bool {
        self.policy.charging == Charging::AsUsed
    }

    /// Whether it counts what requests use. On a bucket, held permits are then debt from the start.
    pub(super) fn is_measured(&self) -> bool {
        self.policy.charging != Charging::UpFront
    }

    /// How many permits a bucket refills in `span`, and at least 1.
    pub(super) fn refill_in(&self, span: Micros) -> u64 {
        ((span as f64 * self.refill as f64 / self.window as f64) as u64).max(1)
    }

    /// Whether the two count a client in one state, as plans with one window do.
    pub fn shares_state_with(&self, other: &Self) -> bool {
        self.name_hash == other.name_hash
    }

    pub fn has_longer_window_than(&self, other: &Self) -> bool {
        self.window > other.window
    }

    /// The longest that a state is kept after its last charge, if there is no ban.
    pub fn longest_life(&self) -> Duration {
        duration(if self.shape == Shape::Calendar { 2 * self.window } else { self.renewal(0) })
    }

    pub(super) fn state_id(&self, client: Fingerprint) -> StateId {
        StateId::from(self.name_hash ^ client.bits())
    }

    /// Tells this rule's states from others in one table.
    pub(super) fn tag(&self) -> u64 {
        self.name_hash as u64
    }

    /// The inverse of [`state_id`](Self::state_id).
    pub(super) fn client_of(&self, StateId(high, low): StateId) -> Fingerprint {
        Fingerprint::from_bits(self.name_hash ^ (u128::from(high) << 64 | u128::from(low)))
    }

    /// How long a whole budget takes to come back.
    pub(super) fn renewal(&self, now: Micros) -> Micros {
        match (&self.budget, self.shape) {
            (Budget::Calendar { period, timezone, .. }, _) => {
                let period = calendar::period_at(now, *period, timezone);
                period.end - period.start
            }
            (_, Shape::Bucket) => (self.window as f64 * self.capacity as f64 / self.refill as f64) as Micros,
            _ => self.window,
        }
    }

    /// When a window that opens at `now` closes.
    pub(super) fn window_end(&self, now: Micros) -> Micros {
        match &self.budget {
            Budget::Calendar { period, timezone, .. } => calendar::period_at(now, *period, timezone).end,
            _ => now + self.window,
        }
    }

    pub(super) fn slice(&self) -> Micros {
        self.window / SLICES
    }

    /// Whether each replica finds its own number of slots, up to the capacity.
    pub fn is_adaptive(&self) -> bool {
        self.policy.adaptive_min.is_some()
    }

    pub(super) fn is_shared(&self) -> bool {
        self.policy.scope == Scope::Shared
    }

    pub(super) fn denies_in_outage(&self) -> bool {
        self.policy.on_store_failure == OnStoreFailure::Deny && !self.policy.shadow
    }

    /// Whether an admitted request may have to wait for its turn.
    pub(super) fn gives_turns(&self) -> bool {
        self.shape == Shape::Bucket && self.max_wait > 0
    }

    /// Whether Redis keeps a sorted set with a member for each permit.
    pub(super) fn has_set(&self) -> bool {
        matches!(self.shape, Shape::Log | Shape::Slots)
    }

    /// Whether a charge is undecided until its request ends.
    pub(super) fn settles_late(&self) -> bool {
        self.shape == Shape::Slots || self.policy.refundable || self.policy.charging == Charging::Reserved
    }

    /// Whether a charge can still go back after its request is admitted. A calendar's does if the request
    /// reaches no upstream. That is rare, so it counts as final meanwhile.
    pub(super) fn stays_open(&self) -> bool {
        self.settles_late() || self.shape == Shape::Calendar
    }

    /// Whether an admitted request neither waits nor has anything to settle.
    pub(super) fn is_final_at_once(&self) -> bool {
        self.max_wait == 0 && !self.stays_open()
    }

    pub(super) fn waits_for_slots(&self) -> bool {
        self.shape == Shape::Slots && self.max_wait > 0 && !self.policy.shadow
    }
}

impl From<u128> for StateId {
    fn from(bits: u128) -> Self {
        Self((bits >> 64) as u64, bits as u64)
    }
}

impl Claim<'_> {
    pub(super) fn state_id(&self) -> StateId {
        self.rule.state_id(self.client)
    }

    pub(super) fn to_owned(self) -> OwnedClaim {
        OwnedClaim { rule: self.rule.clone(), client: self.client, cost: self.cost }
    }
}

impl OwnedClaim {
    pub fn borrow(&self) -> Claim<'_> {
        Claim { rule: &self.rule, client: self.client, cost: self.cost }
    }
}
