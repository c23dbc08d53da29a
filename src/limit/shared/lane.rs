//! Batching. While the worker is busy, steps gather, and the next call takes them all.
//!
//! There is no timer, so on an idle worker a request waits one round trip. A few calls may be out at
//! once, so that distance to the store does not cap throughput.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::FusedFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::call::{Batch, Call, Then};
use super::{Op, Store};
use crate::batched_socket;
use crate::limit::limiter::Core;

const MAX_CALLS: usize = 4;
const MAX_GATHER: Duration = Duration::from_millis(1);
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
        let (mut calls, mut gathering) = (FuturesOrdered::new(), pin!(self.gather().fuse()));
        loop {
            if gathering.is_terminated() && calls.len() < MAX_CALLS {
                calls.extend(self.next_batch().map(|batch| batch.send(&*store, index, &clock)));
                gathering.set(self.gather().fuse());
            }
            tokio::select! {
                biased;
                Some(call) = calls.next() => {
                    let Some(core) = core.upgrade() else { return };
                    self.conclude(&core, call);
                }
                () = &mut gathering => {}
            }
        }
    }

    /// Waits for a step, then lets others join it for as long as the worker has requests to read or
    /// answer. An idle worker waits one turn.
    async fn gather(&self) {
        self.wake.notified().await;
        let progress = || (self.backlog(), batched_socket::batches_sent());
        let (started, mut before) = (Instant::now(), progress());
        loop {
            tokio::task::yield_now().await;
            let after @ (backlog, _) = progress();
            if after == before || backlog >= MAX_BATCH_TARGETS / 2 || started.elapsed() >= MAX_GATHER {
                return;
            }
            before = after;
        }
    }

    fn next_batch(&self) -> Option<Batch> {
        let mut waiting = self.waiting.lock();
        let mut targets = 0;
        let fitting = waiting.jobs.iter().take_while(|(op, _)| {
            targets += op.targets.len();
            targets <= MAX_BATCH_TARGETS
        });
        let count = NonZeroUsize::new(fitting.count())?.get();
        waiting.calls_out += 1;
        if count < waiting.jobs.len() {
            self.wake.notify_one();
        }
        let (ops, thens): (Vec<_>, _) = waiting.jobs.drain(..count).unzip();
        waiting.targets -= ops.iter().map(|op| op.targets.len()).sum::<usize>();
        Some(Batch { ops, thens })
    }

    fn conclude(&self, core: &Arc<Core>, call: Call) {
        if let Some(fleet) = core.fleet() {
            call.deliver(fleet);
        }
        let mut waiting = self.waiting.lock();
        waiting.calls_out -= 1;
        if waiting.jobs.is_empty() {
            self.is_behind.store(false, Relaxed);
        }
    }
}
