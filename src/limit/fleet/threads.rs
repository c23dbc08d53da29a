//! The threads that talk to the store.
//!
//! One thread that made every call would cap the whole replica, and the others would have to wake it for
//! each check. So each worker has backlogs and connections of its own. Only calls on one connection keep
//! their order, so the jobs for which that matters go to a thread that the client's key picks.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::backlog::Backlog;
use super::store::MAX_THREADS;
use crate::fingerprint::Fingerprint;

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

pub struct Threads {
    /// For each thread, a backlog for each shard.
    backlogs: [OnceLock<Box<[Backlog]>>; MAX_THREADS],
    /// How many of them take jobs. The first always does.
    count: AtomicUsize,
}

impl Threads {
    pub fn new(shards: usize) -> Self {
        let threads = Self { backlogs: [const { OnceLock::new() }; _], count: AtomicUsize::new(0) };
        threads.add(shards);
        threads
    }

    /// Makes backlogs for the current thread and returns its number, unless there are too many.
    pub fn add(&self, shards: usize) -> Option<usize> {
        let new = || (0..shards).map(|_| Backlog::default()).collect();
        let thread = self.backlogs.iter().position(|backlogs| backlogs.set(new()).is_ok())?;
        self.count.fetch_max(thread + 1, Relaxed);
        CURRENT.set(thread);
        Some(thread)
    }

    /// Gives every job from now on to the first thread, so that the others can end.
    pub fn keep_only_first(&self) {
        self.count.store(1, Relaxed);
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// A thread that has no backlogs uses the first one's.
    pub fn current(&self) -> usize {
        Some(CURRENT.get()).filter(|&thread| thread < self.count()).unwrap_or(0)
    }

    /// The shard comes from a fingerprint's first bits, so this takes its last.
    pub fn of(&self, client: Fingerprint) -> usize {
        client.bits() as u32 as usize % self.count()
    }

    pub fn backlogs(&self, thread: usize) -> &[Backlog] {
        self.backlogs[thread].wait()
    }

    /// The current thread's, even after it has stopped taking jobs.
    pub fn own_backlogs(&self) -> &[Backlog] {
        self.backlogs[CURRENT.get()].get().map_or(&[], |backlogs| backlogs)
    }

    /// Every thread's backlog for a shard.
    pub fn on_shard(&self, shard: usize) -> impl Iterator<Item = &Backlog> {
        self.backlogs.iter().map_while(OnceLock::get).map(move |backlogs| &backlogs[shard])
    }
}

/// Lets one real thread play several.
#[cfg(test)]
pub fn pretend_to_be(thread: usize) {
    CURRENT.set(thread);
}
