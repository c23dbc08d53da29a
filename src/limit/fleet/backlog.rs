//! The jobs that wait to be sent to one shard.
//!
//! One client can ask for checks faster than Redis answers them. So checks wait in a queue for each
//! address, batches are filled from those queues in turn, and each address has a bounded number of
//! checks in Redis. What has to be left out then comes from the addresses with the longest queues.
//! Updates go ahead of all checks, so that a check is judged on everything that this replica knows.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::job::{Job, Unanswered};
use crate::limit::caller::Source;
use crate::limit::wait_clock::WaitClock;

// These sizes are in the steps that `Op::weight` counts.

/// Keeps one script short, so that Redis's other clients never wait long.
pub const BATCH: usize = 256;
/// An address may add a check while it has fewer waiting than there is room left of this.
const MAX_WAITING: usize = 32_768;
/// The threads divide this among them, down to a batch for each.
const MAX_SENT_FOR_ONE_ADDRESS: usize = 4 * BATCH;
/// An address with no more than this waiting is not the cause of a backlog.
const FEW: usize = 32;
/// What an address adds to a batch before the next one has its turn.
const TURN: usize = 8;
/// Updates past this many are forfeited while the shard is away.
const MAX_UPDATES: usize = 100_000;

#[derive(Default)]
pub struct Backlog {
    waiting: Mutex<Waiting>,
    wake: Notify,
    /// How many calls are out.
    pub calls_out: AtomicUsize,
}

#[derive(Default)]
struct Waiting {
    updates: VecDeque<Job>,
    /// Updates that failed, and go first once they are [resumed](Backlog::resume).
    postponed: Vec<Job>,
    queues: HashMap<Source, Queue>,
    /// The addresses that have checks waiting, in the order of their turns.
    rotation: VecDeque<Source>,
    check_weight: usize,
    /// A deadline on it counts the time that the store has taken.
    clock: WaitClock,
}

#[derive(Default)]
struct Queue {
    checks: VecDeque<Job>,
    waiting: usize,
    sent: usize,
}

impl Backlog {
    /// Adds an update, which rides with the next call. Nothing starts a call until [`wake`](Self::wake).
    pub fn push_update(&self, job: Job) {
        let updates = &mut self.waiting.lock().updates;
        if updates.len() < MAX_UPDATES {
            updates.push_back(job);
        }
    }

    /// Adds a check that may wait for `patience`. An optional one is taken only if it will delay nobody.
    pub fn push_check(&self, mut job: Job, patience: Duration, is_optional: bool) {
        let weight = job.op.weight();
        let Some(waiter) = job.then.waiter() else { return };
        let waiting = &mut *self.waiting.lock();
        let (queued, sent) =
            waiting.queues.get(&waiter.source).map_or((0, 0), |queue| (queue.waiting, queue.sent));
        let has_room = match is_optional {
            true => queued + sent < FEW && waiting.check_weight < BATCH,
            false => queued + waiting.check_weight < MAX_WAITING,
        };
        if !has_room {
            return waiter.answer(Err(Unanswered::Busy));
        }
        waiter.deadline = waiting.clock.read() + patience;
        if queued == 0 {
            waiting.rotation.push_back(waiter.source);
            // An address with checks waiting has woken the batcher already.
            self.wake();
        }
        let queue = waiting.queues.entry(waiter.source).or_default();
        queue.checks.push_back(job);
        queue.waiting += weight;
        waiting.check_weight += weight;
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub async fn woken(&self) {
        self.wake.notified().await;
    }

    /// How much waits to be sent.
    pub fn len(&self) -> usize {
        let waiting = self.waiting.lock();
        waiting.updates.len() + waiting.check_weight
    }

    pub fn is_idle(&self) -> bool {
        self.len() == 0 && self.calls_out.load(Relaxed) == 0
    }

    pub fn updates(&self) -> usize {
        self.waiting.lock().updates.len()
    }

    pub fn postpone(&self, job: Job) {
        self.waiting.lock().postponed.push(job);
    }

    /// Puts the postponed updates first again.
    pub fn resume(&self) {
        let waiting = &mut *self.waiting.lock();
        waiting.postponed.drain(..).rev().for_each(|job| waiting.updates.push_front(job));
    }

    /// Takes the next batch. A check with less than `needed` left would come back too late, so in a long
    /// queue it makes way for the fresher ones behind it.
    pub fn next_batch(&self, needed: Duration, threads: usize) -> Vec<Job> {
        let waiting = &mut *self.waiting.lock();
        let mut batch = Vec::with_capacity(BATCH.min(waiting.updates.len() + waiting.check_weight));
        let (mut weight, mut blocked, earliest_reply) = (0, 0, waiting.clock.read() + needed);
        while let Some(job) = waiting.updates.pop_front_if(|_| weight < BATCH) {
            weight += job.op.weight();
            batch.push(job);
        }
        while weight < BATCH
            && blocked < waiting.rotation.len()
            && let Some(source) = waiting.rotation.pop_front()
            && let Entry::Occupied(mut entry) = waiting.queues.entry(source)
        {
            let queue = entry.get_mut();
            let most_sent = source.map_or(usize::MAX, |_| BATCH.max(MAX_SENT_FOR_ONE_ADDRESS / threads));
            blocked = if queue.sent < most_sent { 0 } else { blocked + 1 };
            let (sent_before, waiting_before) = (queue.sent, queue.waiting);
            while queue.sent < most_sent.min(sent_before + TURN)
                && let Some(mut job) = queue.checks.pop_front()
            {
                let job_weight = job.op.weight();
                queue.waiting -= job_weight;
                let Some(waiter) = job.then.waiter().filter(|waiter| waiter.is_waiting()) else { continue };
                if queue.waiting > FEW && waiter.deadline < earliest_reply {
                    waiter.answer(Err(Unanswered::Busy));
                } else {
                    queue.sent += job_weight;
                    batch.push(job);
                }
            }
            weight += queue.sent - sent_before;
            waiting.check_weight -= waiting_before - queue.waiting;
            match (queue.waiting, queue.sent) {
                (0, 0) => drop(entry.remove()),
                (0, _) => {}
                _ => waiting.rotation.push_back(source),
            }
        }
        batch
    }

    /// Notes that these checks, each given by its source and weight, are no longer in Redis.
    pub fn conclude(&self, checks: impl Iterator<Item = (Source, usize)>) {
        let queues = &mut self.waiting.lock().queues;
        for (source, weight) in checks {
            if let Entry::Occupied(mut entry) = queues.entry(source) {
                let queue = entry.get_mut();
                queue.sent -= weight;
                if queue.sent + queue.waiting == 0 {
                    entry.remove();
                }
            }
        }
    }

    /// Runs the clock for `longest` at most, and returns its time.
    pub fn run_clock(&self, now: Instant, longest: Duration) -> Duration {
        self.waiting.lock().clock.step(now, longest)
    }

    pub fn read_clock(&self) -> Duration {
        self.waiting.lock().clock.read()
    }

    /// Stops the clock unless a check is waiting. It then costs nothing to read.
    pub fn rest_clock(&self) {
        let waiting = &mut *self.waiting.lock();
        if waiting.check_weight == 0 {
            waiting.clock.stop();
        }
    }

    /// Gives `why` as the answer to the waiting checks whose deadline is no later than `moment`.
    pub fn turn_away(&self, moment: Duration, why: Unanswered) {
        let Waiting { rotation, queues, check_weight, .. } = &mut *self.waiting.lock();
        rotation.retain(|source| {
            let Some(queue) = queues.get_mut(source) else { return false };
            let is_due = |job: &mut Job| job.then.waiter().is_none_or(|waiter| waiter.deadline <= moment);
            while let Some(mut job) = queue.checks.pop_front_if(is_due) {
                queue.waiting -= job.op.weight();
                *check_weight -= job.op.weight();
                job.then.waiter().into_iter().for_each(|waiter| waiter.answer(Err(why)));
            }
            let is_waiting = queue.waiting > 0;
            if !is_waiting && queue.sent == 0 {
                queues.remove(source);
            }
            is_waiting
        });
    }
}
