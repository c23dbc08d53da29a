//! Batching. While calls are out, steps gather, and the next call takes them all.
//!
//! There is no timer, so a lone request waits one round trip. A few calls may be out at once, so
//! that distance to the store does not cap throughput.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesOrdered;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::answer::Trip;
use super::{Failure, Op, Seen, Store, Taken};
use crate::limit::limiter::Core;

const MAX_CALLS: usize = 4;
const MAX_GATHER_TURNS: usize = 4;
/// Keeps one script short, so that Redis's other clients never wait long.
const MAX_BATCH_TARGETS: usize = 256;
/// Give-backs past this many are forfeited while the store is away.
const MAX_POSTPONED: usize = 100_000;

#[derive(Default)]
pub(super) struct Lane {
    waiting: Mutex<Waiting>,
    wake: Notify,
    /// A request gave up waiting. No more are taken on until the backlog has cleared.
    is_behind: AtomicBool,
}

#[derive(Default)]
struct Waiting {
    jobs: VecDeque<(Op, Then)>,
    /// In all the jobs together.
    targets: usize,
    /// Give-backs for when the store returns.
    postponed: Vec<Op>,
    calls_out: usize,
}

impl Waiting {
    fn push(&mut self, op: Op, then: Then) {
        self.targets += op.targets.len();
        self.jobs.push_back((op, then));
    }
}

/// What to do with an op's result.
pub(super) enum Then {
    Answer(oneshot::Sender<Result<Taken, Failure>>),
    OpenLease,
    /// Keep it for later if it did not run.
    Insist,
    /// Put it back in the ledger if it did not run.
    OweAgain,
    Nothing,
}

/// One result for the whole batch, or one for each op if it had to be taken apart.
enum Results {
    Together(Result<Vec<Seen>, Failure>),
    Apart(Vec<Result<Vec<Seen>, Failure>>),
}

impl Lane {
    /// Returns whether the op leaves with the very next call, without waiting for an earlier one.
    pub fn send(&self, op: Op, then: Then) -> bool {
        let mut waiting = self.waiting.lock();
        waiting.push(op, then);
        let is_prompt = waiting.calls_out < MAX_CALLS && waiting.targets <= MAX_BATCH_TARGETS;
        drop(waiting);
        self.wake.notify_one();
        is_prompt
    }

    /// Rides with the next call, or waits for [`flush`](Self::flush).
    pub fn send_soon(&self, op: Op, then: Then) {
        self.waiting.lock().push(op, then);
    }

    pub fn postpone(&self, op: Op) {
        let mut waiting = self.waiting.lock();
        if waiting.postponed.len() < MAX_POSTPONED {
            waiting.postponed.push(op);
        }
    }

    pub fn flush(&self, store_is_up: bool) {
        let waiting = &mut *self.waiting.lock();
        if store_is_up {
            let some = waiting.postponed.len().saturating_sub(MAX_BATCH_TARGETS * 2);
            waiting.postponed.split_off(some).into_iter().for_each(|op| waiting.push(op, Then::Insist));
        }
        if !waiting.jobs.is_empty() {
            self.wake.notify_one();
        }
    }

    pub fn backlog(&self) -> usize {
        self.waiting.lock().jobs.len()
    }

    pub fn fall_behind(&self) {
        let waiting = self.waiting.lock();
        self.is_behind.store(waiting.calls_out > 0 || !waiting.jobs.is_empty(), Relaxed);
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind.load(Relaxed)
    }

    pub fn is_idle(&self) -> bool {
        let waiting = self.waiting.lock();
        waiting.jobs.is_empty() && waiting.calls_out == 0
    }

    pub async fn drive(self: Arc<Self>, index: usize, store: Arc<dyn Store>, core: Weak<Core>) {
        let Some(clock) = core.upgrade().map(|core| core.clock.clone()) else { return };
        let mut calls = FuturesOrdered::new();
        loop {
            tokio::select! {
                            biased;
                            Some((ops, thens, sent, results)) = calls.next() => {
                                let Some(core) = core.upgrade() else { return };
                                let trip = Trip { sent, received: clock.now(), data_losses: store.data_losses() };
                                conclude(&core, ops, thens, results, trip);
                                let mut waiting = self.waiting.lock();
                                waiting.calls_out -= 1;
                                if waiting.jobs.is_empty() {
                        self.is_behind.store(false, Relaxed);
                    }
                            }
                            () = self.wake.notified(), if calls.len() < MAX_CALLS => {
            self.gather().await;
                                let (ops, thens) = self.next_batch();
                                if ops.is_empty() {
                                    continue;
                                }
                                let (sent, store) = (clock.now(), &*store);
                    let deadline = Instant::now() + store.timeout();
                                calls.push_back(async move {
                                    let results = run(store, index, &ops, deadline).await;
                                    (ops, thens, sent, results)
                                });
                                        }
                        }
        }
    }

    /// Lets requests that have already arrived join the batch. An idle replica waits one turn.
    async fn gather(&self) {
        for _ in 0..MAX_GATHER_TURNS {
            let before = self.backlog();
            tokio::task::yield_now().await;
            if self.backlog() == before || before >= MAX_BATCH_TARGETS / 2 {
                return;
            }
        }
    }

    fn next_batch(&self) -> (Vec<Op>, Vec<Then>) {
        let mut waiting = self.waiting.lock();
        let mut targets = 0;
        let fitting = waiting.jobs.iter().take_while(|(op, _)| {
            targets += op.targets.len();
            targets <= MAX_BATCH_TARGETS
        });
        let count = fitting.count();
        waiting.calls_out += usize::from(count > 0);
        if count < waiting.jobs.len() {
            self.wake.notify_one();
        }
        let (ops, thens): (Vec<_>, _) = waiting.jobs.drain(..count).unzip();
        waiting.targets -= ops.iter().map(|op| op.targets.len()).sum::<usize>();
        (ops, thens)
    }
}

async fn run(store: &dyn Store, lane: usize, ops: &[Op], deadline: Instant) -> Results {
    match store.run(lane, ops, deadline).await {
        Err(Failure::KeysApart) if ops.len() > 1 => {
            Results::Apart(join_all(ops.chunks(1).map(|op| store.run(lane, op, deadline))).await)
        }
        result => Results::Together(result),
    }
}

fn conclude(core: &Arc<Core>, ops: Vec<Op>, thens: Vec<Then>, results: Results, trip: Trip) {
    let Some(fleet) = core.fleet() else { return };
    let jobs = ops.into_iter().zip(thens);
    match results {
        Results::Together(Ok(seen)) => {
            let mut seen = seen.into_iter();
            jobs.for_each(|(op, then)| fleet.answer(&op, then, &mut seen, trip));
        }
        Results::Together(Err(failure)) => jobs.for_each(|(op, then)| fleet.fail(op, then, failure)),
        Results::Apart(results) => {
            for ((op, then), result) in jobs.zip(results) {
                match result {
                    Ok(seen) => fleet.answer(&op, then, &mut seen.into_iter(), trip),
                    Err(failure) => fleet.fail(op, then, failure),
                }
            }
        }
    }
}
