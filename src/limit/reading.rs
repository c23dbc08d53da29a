//! What one rule says about a request.

use crate::clock::{Micros, SECOND};

/// If another rule refused the request, this one was not charged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub verdict: Verdict,
    /// It can be more than the budget, as after a move to a smaller plan.
    pub used: u64,
    pub remaining: u64,
    /// Until the whole budget is back.
    pub reset: Micros,
    /// Until a refused request would pass, or how long a delayed one is held.
    pub wait: Micros,
    pub banned: bool,
    /// Redis was away, so `on_store_failure` decided.
    pub fell_back: bool,
    /// The rule was not asked, so the figures say nothing.
    pub is_unknown: bool,
    /// Why a request that stood in line got no slot.
    pub shed: Option<Shed>,
}

/// Why a concurrency limit refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Shed {
    /// Every slot was taken, and it did not wait.
    NoSlot,
    MaxWait,
    QueueFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Allowed,
    Delayed,
    Refused,
    ShadowRefused,
}

impl Reading {
    /// For a rule that was not asked.
    pub(crate) fn untouched(capacity: u64) -> Self {
        Self { remaining: capacity, is_unknown: true, ..Self::default() }
    }

    pub fn reset_seconds(&self) -> u64 {
        whole_seconds(self.reset)
    }

    pub fn retry_after_seconds(&self) -> u64 {
        whole_seconds(self.wait).max(1)
    }

    /// Whether this rule stops the request, which a shadow never does.
    pub fn refuses(&self) -> bool {
        self.verdict == Verdict::Refused
    }

    pub fn has_room(&self) -> bool {
        matches!(self.verdict, Verdict::Allowed | Verdict::Delayed)
    }
}

fn whole_seconds(span: Micros) -> u64 {
    span.max(0).unsigned_abs().div_ceil(SECOND.unsigned_abs())
}
