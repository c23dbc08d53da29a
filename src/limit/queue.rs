//! Holding a request until its turn, or until a slot is free.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::attempt::Attempt;
use super::limiter::Core;
use super::rule::{Address, Claim};
use super::{Decision, Verdict};
use crate::clock::{duration, micros};

/// Requests past this many on one replica are refused rather than held.
const MAX_WAITERS: usize = 10_000;
/// Nothing announces a slot that another replica frees, so the first in line asks this often.
const SLOT_POLL: Duration = Duration::from_millis(20);

pub(super) struct Queue {
    seats: Semaphore,
    lines: Mutex<HashMap<Address, Arc<Line>>>,
}

/// The requests that wait for one client's slots, in order of arrival.
#[derive(Default)]
struct Line {
    front: tokio::sync::Mutex<()>,
    freed: Notify,
}

/// A place in a line. The last to leave removes the line.
struct Place<'a> {
    queue: &'a Queue,
    address: Address,
    line: Arc<Line>,
}

impl Default for Queue {
    fn default() -> Self {
        Self { seats: Semaphore::new(MAX_WAITERS), lines: Mutex::default() }
    }
}

impl Queue {
    pub fn is_crowded(&self) -> bool {
        self.seats.available_permits() < MAX_WAITERS / 2
    }

    pub fn slot_freed(&self, address: Address) {
        if let Some(line) = self.lines.lock().get(&address) {
            line.freed.notify_one();
        }
    }

    fn join(&self, address: Address) -> Place<'_> {
        let line = self.lines.lock().entry(address).or_default().clone();
        Place { queue: self, address, line }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.queue.lines.lock();
        // Let go under the lock, so that of two who leave at once, one sees that it is the last.
        drop(std::mem::take(&mut self.line));
        if lines.get(&self.address).is_some_and(|line| Arc::strong_count(line) == 1) {
            lines.remove(&self.address);
        }
    }
}

/// Decides on claims of which at least one may wait.
pub(super) async fn acquire(core: &Arc<Core>, claims: &[Claim<'_>]) -> Decision {
    let mut attempt = acquire_slots(core, claims).await;
    let turn = attempt.turn();
    if turn > 0 {
        let Ok(_seat) = core.queue.seats.try_acquire() else {
            attempt.refuse_turn();
            return attempt.finish();
        };
        attempt.count_arrival();
        sleep(duration(turn)).await;
    }
    attempt.finish()
}

async fn acquire_slots<'a>(core: &'a Arc<Core>, claims: &'a [Claim<'a>]) -> Attempt<'a> {
    let has_line = |claim: &Claim<'_>| {
        claim.rule.waits_for_slots() && core.queue.lines.lock().contains_key(&claim.address())
    };
    let line_ahead = claims.iter().position(has_line);
    // With others in line, only learn whether another rule refuses: a free slot is theirs.
    let first = Attempt::new(core, claims, line_ahead.is_none()).run().await;
    let Some(blocker) = first.blocking_slot().or(line_ahead.filter(|_| !first.is_stopped())) else {
        return first;
    };
    drop(first);
    let retry = || Attempt::new(core, claims, true).run();
    let Ok(_seat) = core.queue.seats.try_acquire() else { return retry().await };

    let started = Instant::now();
    let deadline = started + duration(claims[blocker].rule.max_wait);
    let place = core.queue.join(claims[blocker].address());
    let _front = timeout_at(deadline, place.line.front.lock()).await;
    loop {
        let mut attempt = retry().await;
        let left = deadline.saturating_duration_since(Instant::now());
        if attempt.blocking_slot().is_none() || left.is_zero() {
            let reading = &mut attempt.readings[blocker];
            if reading.has_room() {
                (reading.verdict, reading.wait) = (Verdict::Delayed, micros(started.elapsed()));
            }
            return attempt;
        }
        drop(attempt);
        let _ = timeout(left.min(SLOT_POLL), place.line.freed.notified()).await;
    }
}
