//! Holding a request until its turn, or until a slot is free.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::attempt::Attempt;
use super::caller::Source;
use super::decision::Decision;
use super::lines::Lines;
use super::rule::Claim;
use super::seats::Seats;
use crate::clock::{duration, micros};

/// Nothing announces a slot that another replica frees, so the first in line asks this often.
const SLOT_POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Queue {
    seats: Seats,
    lines: Arc<Lines>,
}

impl Queue {
    /// Decides on claims of which at least one may wait.
    pub async fn acquire<'a>(
        &self,
        claims: &[Claim<'_>],
        source: Source,
        new_attempt: impl Fn() -> Attempt<'a>,
    ) -> Decision {
        // The seat comes first, because a turn that has been taken cannot always be given back.
        let may_wait = claims.iter().filter(|claim| claim.rule.max_wait > 0);
        let seat = self.seats.take(may_wait.map(Claim::state_id), source);
        let mut attempt = match seat {
            Some(_) => self.wait_for_slots(claims, new_attempt).await,
            None => new_attempt().without_waiting().run().await,
        };
        attempt.wake_when_slots_are_free(&self.lines);
        let turn = attempt.turn();
        if turn > 0 {
            attempt.count_arrival();
            sleep(duration(turn)).await;
        }
        attempt.finish()
    }

    async fn wait_for_slots<'a>(
        &self,
        claims: &[Claim<'_>],
        new_attempt: impl Fn() -> Attempt<'a>,
    ) -> Attempt<'a> {
        let has_line =
            |claim: &Claim<'_>| claim.rule.waits_for_slots() && self.lines.has_line(claim.state_id());
        let line_ahead = claims.iter().position(has_line);
        // With others in line, only learn whether another rule refuses: a free slot is theirs.
        let first = if line_ahead.is_some() { new_attempt().without_charging() } else { new_attempt() };
        let first = first.run().await;
        let Some(blocker) = first.blocking_slot().or(line_ahead.filter(|_| !first.is_stopped())) else {
            return first;
        };
        drop(first);

        let started = Instant::now();
        let deadline = started + duration(claims[blocker].rule.max_wait);
        let in_line = self.lines.join(claims[blocker].state_id());
        let _front = timeout_at(deadline, in_line.reach_front()).await;
        loop {
            let mut attempt = new_attempt().run().await;
            let left = deadline.saturating_duration_since(Instant::now());
            if attempt.blocking_slot().is_none() || left.is_zero() {
                attempt.note_wait(blocker, micros(started.elapsed()));
                return attempt;
            }
            drop(attempt);
            let _ = timeout(left.min(SLOT_POLL), in_line.slot_freed()).await;
        }
    }
}
