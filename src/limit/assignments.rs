//! The plans that operators have assigned, which a request must find without asking Redis.
//!
//! So every replica holds them all. Redis keeps each client's latest change in order, and a replica polls
//! for what came after the last one that it saw. If that one is gone, or Redis has been away, the replica
//! compares everything, and writes back what Redis lacks.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use hashbrown::HashTable;
use tokio::sync::Mutex;

use super::assignment::Assignment;
use super::redis::{ChangeError, Position, Redis, StoreError};
use crate::clock::{Micros, SECOND};
use crate::fingerprint::Fingerprint;

const POLL_EVERY: Duration = Duration::from_millis(250);
/// As long as `lua/assignments.lua` keeps one that has ended.
const KEEP_ENDED: Micros = 7 * 86_400 * SECOND;
/// Requests read a part without a lock, so a change has to copy it. Many parts keep that small.
const PARTS: usize = 256;

type Part = HashTable<Arc<Assignment>>;

pub struct Assignments {
    redis: Option<Arc<Redis>>,
    /// Made for the first assignment.
    parts: OnceLock<Box<[ArcSwap<Part>]>>,
    /// Held while the parts change, and across calls to Redis.
    progress: Mutex<Progress>,
    /// No assignment has to be ended or dropped before this.
    next_sweep: AtomicI64,
    is_followed: AtomicBool,
}

#[derive(Default)]
struct Progress {
    last_seen: Option<Position>,
    /// False from when Redis may have lost something until all has been compared.
    is_trusted: bool,
}

impl Assignments {
    pub(super) fn new(redis: Option<Arc<Redis>>) -> Self {
        let (parts, progress, is_followed) = Default::default();
        Self { redis, parts, progress, next_sweep: Micros::MAX.into(), is_followed }
    }

    /// Starts to follow the fleet's changes, and to end assignments on time, on the current tokio runtime.
    /// Until this is called nothing is polled.
    pub fn follow(self: &Arc<Self>) {
        if !self.is_followed.swap(true, Relaxed) {
            tokio::spawn(Self::poll(Arc::downgrade(self)));
        }
    }

    async fn poll(assignments: Weak<Self>) {
        while let Some(assignments) = assignments.upgrade() {
            assignments.refresh().await;
            drop(assignments);
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    /// If Redis does not answer, what is known stays in force.
    pub(super) async fn refresh(&self) {
        if self.is_followed.load(Relaxed) {
            let progress = &mut *self.progress.lock().await;
            let _ = self.catch_up(progress).await;
            self.sweep(self.now());
        }
    }

    /// Calls `read` on the client's assignment, if one is in force.
    #[inline]
    pub fn find<T>(
        &self,
        limit: &str,
        client: Fingerprint,
        read: impl FnOnce(&Arc<Assignment>) -> T,
    ) -> Option<T> {
        let part = self.parts.get()?[part_of(client)].load();
        let found = part.find(hash(client), |known| known.client == client && *known.limit == *limit)?;
        found.plan.is_some().then(|| read(found))
    }

    /// The clients that have one in force under `limit`.
    pub fn clients(&self, limit: &str) -> Vec<Fingerprint> {
        let all = self.all().into_iter();
        all.filter(|it| it.plan.is_some() && *it.limit == *limit).map(|it| it.client).collect()
    }

    /// Stores new assignments, which are in force here on return and on every replica within a second.
    pub async fn write(&self, mut changes: Vec<Assignment>) -> Result<(), ChangeError> {
        let progress = &mut *self.progress.lock().await;
        let Some(redis) = &self.redis else {
            // Counting is proof against a clock that is set back.
            let latest = progress.last_seen.get_or_insert_default();
            latest.number += 1;
            changes.iter_mut().for_each(|change| change.written = latest.number);
            self.merge(changes);
            return Ok(());
        };
        self.catch_up(progress).await.map_err(|_| ChangeError::NotMade)?;
        redis.write_assignments(changes.iter()).await.map_err(|_| ChangeError::Unknown)?;
        self.catch_up(progress).await.map_err(|_| ChangeError::Unknown)
    }

    async fn catch_up(&self, progress: &mut Progress) -> Result<(), StoreError> {
        let Some(redis) = &self.redis else { return Ok(()) };
        let was_trusted = std::mem::take(&mut progress.is_trusted);
        if was_trusted && let Some(changes) = redis.read_assignments(&mut progress.last_seen).await? {
            self.merge(changes);
        } else {
            progress.last_seen = None;
            let stored = redis.read_assignments(&mut progress.last_seen).await?.ok_or(StoreError)?;
            let lost = self.missing_from(&stored);
            self.merge(stored);
            if !lost.is_empty() {
                tracing::warn!(count = lost.len(), "Redis has lost assigned plans; putting them back");
                redis.write_assignments(lost.iter().map(Arc::as_ref)).await?;
                // With no change seen yet, only another full comparison would notice a second loss.
                if progress.last_seen.is_none() {
                    return Ok(());
                }
            }
        }
        progress.is_trusted = true;
        Ok(())
    }

    fn missing_from(&self, stored: &[Assignment]) -> Vec<Arc<Assignment>> {
        let stored: HashMap<_, _> = stored.iter().map(|it| ((&*it.limit, it.client), it.written)).collect();
        let mut known = self.all();
        known.retain(|it| stored.get(&(&*it.limit, it.client)).is_none_or(|&written| written < it.written));
        known
    }

    fn all(&self) -> Vec<Arc<Assignment>> {
        let parts = self.parts.get().into_iter().flatten();
        parts.flat_map(|part| Vec::from_iter(part.load().iter().cloned())).collect()
    }

    fn merge(&self, mut changes: Vec<Assignment>) {
        changes.sort_by_key(|change| part_of(change.client));
        let (now, mut changes) = (self.now(), changes.into_iter().peekable());
        while let Some(index) = changes.peek().map(|change| part_of(change.client)) {
            let part = &self.parts.get_or_init(|| (0..PARTS).map(|_| ArcSwap::default()).collect())[index];
            let mut copy = part.load_full();
            while let Some(change) = changes.next_if(|change| part_of(change.client) == index) {
                let is_theirs = |it: &Arc<Assignment>| it.client == change.client && it.limit == change.limit;
                let key = hash(change.client);
                if copy.find(key, is_theirs).is_none_or(|known| known.written <= change.written) {
                    let entry = Arc::make_mut(&mut copy).entry(key, is_theirs, |it| hash(it.client));
                    let mut change = Arc::new(change);
                    self.age(&mut change, now);
                    entry.insert(change);
                }
            }
            part.store(copy);
        }
    }

    /// Assignments end here rather than in `find`, so that a request reads no clock.
    fn sweep(&self, now: Micros) {
        if now < self.next_sweep.load(Relaxed) {
            return;
        }
        self.next_sweep.store(Micros::MAX, Relaxed);
        for part in self.parts.get().into_iter().flatten() {
            let mut copy = Part::clone(&part.load());
            copy.retain(|assignment| self.age(assignment, now));
            part.store(copy.into());
        }
    }

    /// Ends `assignment` if it is due, and returns whether it is still worth keeping.
    fn age(&self, assignment: &mut Arc<Assignment>, now: Micros) -> bool {
        let Some(ends) = assignment.ends else { return true };
        if ends <= now && assignment.plan.is_some() {
            let ended = Arc::make_mut(assignment);
            (ended.plan, ended.address) = (None, None);
        }
        let due = if assignment.plan.is_some() { ends } else { ends.saturating_add(KEEP_ENDED) };
        self.next_sweep.fetch_min(due, Relaxed);
        now < due
    }

    fn now(&self) -> Micros {
        Redis::date(self.redis.as_deref())
    }
}

fn part_of(client: Fingerprint) -> usize {
    (client.bits() >> 64) as usize % PARTS
}

fn hash(client: Fingerprint) -> u64 {
    client.bits() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(plan: &str, written: Micros, ends: Option<Micros>) -> Assignment {
        let (limit, client) = ("l".into(), Fingerprint::of("a"));
        Assignment { limit, client, plan: Some(plan.into()), address: None, ends, written }
    }

    fn plan(assignments: &Assignments, limit: &str) -> Option<Box<str>> {
        assignments.find(limit, Fingerprint::of("a"), |it| it.plan.clone()).flatten()
    }

    #[test]
    fn the_later_change_holds_in_whatever_order_they_come() {
        let assignments = Assignments::new(None);
        assignments.merge(vec![on("new", 2, None)]);
        assignments.merge(vec![on("old", 1, None)]);
        assert_eq!((plan(&assignments, "l"), plan(&assignments, "m")), (Some("new".into()), None));
        assert_eq!(assignments.missing_from(&[on("old", 1, None)]).len(), 1);
        assert_eq!(assignments.missing_from(&[on("newer", 3, None)]).len(), 0);
    }

    #[test]
    fn an_assignment_ends_on_time_and_is_dropped_later() {
        let assignments = Assignments::new(None);
        let ends = assignments.now() + 3600 * SECOND;
        assignments.merge(vec![on("trial", 1, Some(ends))]);
        let after = |now| {
            assignments.sweep(now);
            (plan(&assignments, "l").is_some(), assignments.all().len())
        };
        assert_eq!([ends - 1, ends, ends + KEEP_ENDED].map(after), [(true, 1), (false, 1), (false, 0)]);
    }
}
