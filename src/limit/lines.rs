//! The requests on this replica that wait for a concurrency slot, in a line for each key.
//!
//! Only the request at the *front* asks for a slot, so a long line costs no more than a short one. Who
//! deserves the front changes as requests come and go, so it is decided anew before each try.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::caller::Source;
use super::fair::{Member, Precedence, Shares, Urgency};
use super::rule::StateId;
use crate::clock::micros;

#[derive(Default)]
pub struct Lines(Mutex<HashMap<StateId, Line>>);

/// It lasts while anyone waits in it, or holds a slot that counts towards a share.
#[derive(Default)]
struct Line {
    shares: Shares,
    waiters: HashMap<u64, (Member, Arc<Notify>)>,
    front: Option<u64>,
    /// Since when those who wait have had no slot.
    unserved_since: Option<Instant>,
    /// Whether a task keeps `rivals`, the other replicas' lines, up to date.
    is_compared: bool,
    rivals: Vec<Urgency>,
}

/// A request's place in a line. Dropping it leaves the line.
pub struct InLine<'a> {
    lines: &'a Lines,
    key: StateId,
    wake: Arc<Notify>,
}

pub enum Position {
    /// It may take a slot, if that leaves `to_spare` for other replicas.
    Front {
        to_spare: u64,
    },
    Behind,
    /// A full queue dropped it.
    Dropped,
}

/// A slot that others may wait for. Dropping it tells them that it is free.
pub struct Holder {
    lines: Arc<Lines>,
    key: StateId,
    member: Option<Member>,
}

impl Lines {
    pub fn has_line(&self, key: StateId) -> bool {
        self.0.lock().get(&key).is_some_and(|line| line.front.is_some())
    }

    pub fn join(&self, key: StateId, precedence: Option<Precedence>, source: Source) -> InLine<'_> {
        let in_line = InLine { lines: self, key, wake: Arc::default() };
        self.update(key, |line| {
            let member = line.shares.add(precedence.unwrap_or_default(), source, Some(in_line.ticket()));
            line.waiters.insert(in_line.ticket(), (member, in_line.wake.clone()));
            line.front.get_or_insert(in_line.ticket());
            line.unserved_since.get_or_insert_with(Instant::now);
        });
        in_line
    }

    pub fn hold(self: &Arc<Self>, key: StateId, precedence: Option<Precedence>, source: Source) -> Holder {
        let count = |precedence| {
            self.update(key, |line| {
                line.unserved_since = line.unserved_since.map(|_| Instant::now());
                line.shares.add(precedence, source, None)
            })
        };
        Holder { lines: self.clone(), key, member: precedence.map(count) }
    }

    /// Records the other replicas' lines and returns this one's urgency. `None` ends the comparing.
    pub fn compare(&self, key: StateId, rivals: Vec<Urgency>) -> Option<Urgency> {
        self.update(key, |line| {
            let urgency = line.urgency();
            (line.is_compared, line.rivals) = urgency.map(|_| (true, rivals)).unwrap_or_default();
            urgency
        })
    }

    fn update<T>(&self, key: StateId, change: impl FnOnce(&mut Line) -> T) -> T {
        let mut lines = self.0.lock();
        let mut line = match lines.entry(key) {
            Entry::Occupied(line) => line,
            Entry::Vacant(place) => place.insert_entry(Line::default()),
        };
        let result = change(line.get_mut());
        if line.get().shares.is_empty() && !line.get().is_compared {
            line.remove();
        }
        result
    }
}

impl Line {
    fn remove(&mut self, ticket: u64) {
        let Some((member, wake)) = self.waiters.remove(&ticket) else { return };
        self.shares.remove(member, Some(ticket));
        wake.notify_one();
        if self.front == Some(ticket) {
            self.front = self.shares.first();
            self.unserved_since = self.front.and(self.unserved_since);
            self.wake_front();
        }
    }

    fn wake_front(&self) {
        if let Some((_, wake)) = self.front.and_then(|front| self.waiters.get(&front)) {
            wake.notify_one();
        }
    }

    fn urgency(&self) -> Option<Urgency> {
        let (class, held) = self.shares.first_class_and_held()?;
        Some(Urgency { class, held: held as u64, unserved: micros(self.unserved_since?.elapsed()) })
    }

    fn outranked_by(&self) -> u64 {
        let outranks = |rival: &&Urgency| self.urgency().is_some_and(|own| rival.outranks(own));
        self.rivals.iter().filter(outranks).count() as u64
    }
}

impl InLine<'_> {
    /// An allocation's address is unique for as long as it lives.
    fn ticket(&self) -> u64 {
        Arc::as_ptr(&self.wake).addr() as u64
    }

    /// At the front, this first gives way to whoever has come to deserve it more.
    pub fn position(&self) -> Position {
        let ticket = Some(self.ticket());
        self.lines.update(self.key, |line| {
            if line.front == ticket && line.shares.first() != ticket {
                line.front = line.shares.first();
                line.wake_front();
            }
            match line.waiters.contains_key(&self.ticket()) {
                true if line.front == ticket => Position::Front { to_spare: line.outranked_by() },
                true => Position::Behind,
                false => Position::Dropped,
            }
        })
    }

    /// Resolves when its position may have changed or, at the front, when a slot was freed.
    pub async fn changed(&self) {
        self.wake.notified().await;
    }

    /// For a line that is only in order of arrival.
    pub async fn reach_front(&self) {
        while let Position::Behind = self.position() {
            self.changed().await;
        }
    }

    /// Drops the request that least deserves to wait, and returns whether that was another one.
    pub fn displace(&self) -> bool {
        let last = self.lines.update(self.key, |line| line.shares.last().inspect(|&last| line.remove(last)));
        last != Some(self.ticket())
    }

    /// Returns whether the caller must start a task that calls [`Lines::compare`].
    pub fn begin_comparing(&self) -> bool {
        self.lines.update(self.key, |line| !std::mem::replace(&mut line.is_compared, true))
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.lines.update(self.key, |line| line.remove(self.ticket()));
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.lines.update(self.key, |line| {
            self.member.into_iter().for_each(|member| line.shares.remove(member, None));
            line.wake_front();
        });
    }
}
