//! A value for each client, for a bounded number of clients.
//!
//! Anyone can invent keys, so a full table must choose what to forget. It forgets the client that has
//! used least. One that is being refused goes only if all that it is compared with are too.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::bit_set::indices;
use super::dense_map::DenseMap;
use super::reading::Reading;
use super::rule::{Rule, Shape, StateId};
use crate::clock::Micros;

const MAX_PARTS: usize = 64;
const MIN_KEYS_PER_PART: usize = 1024;
/// A full table compares this many entries, or up to the second number while all are protected.
const SAMPLE: (usize, usize) = (8, 1024);
/// Two entries are looked at for each new one. That is done in runs, which wait for memory only once.
const CLEAR_EVERY: usize = 8;
/// So many entries are fetched at once. More would keep their parts locked for longer, and gain little.
const PRELOADED_TOGETHER: usize = 16;
/// Worth up to here is the share of a budget that is used. Above, it is the time of a refusal.
const FULLY_USED: u64 = 1 << 16;

pub struct Table<V> {
    /// Each has a lock of its own, so that workers seldom meet.
    parts: Box<[Mutex<Part<V>>]>,
    /// Seeded, so that a client cannot aim its keys at one part.
    spread: RandomState,
    len: AtomicUsize,
    max_keys: usize,
}

#[repr(align(64))]
struct Part<V> {
    entries: DenseMap<StateId, Entry<V>>,
    /// Walks the entries, looking for one to drop.
    hand: usize,
    /// Since expired entries were last looked for.
    added: usize,
}

pub struct Entry<V> {
    pub value: V,
    /// After this the entry says no more than a new one would.
    pub keep_until: Micros,
    /// Whose it is, for a table that is scanned for one owner's entries.
    pub owner: u64,
    worth: u64,
}

/// Some parts, locked together.
pub struct Locked<'a, V> {
    table: &'a Table<V>,
    /// A bit for the index of each.
    set: u64,
    parts: SmallVec<[MutexGuard<'a, Part<V>>; PRELOADED_TOGETHER]>,
}

/// How far a [`Table::scan`] has come.
#[derive(Default)]
pub struct Cursor {
    part: usize,
    /// The entries of that part below this position are still to come. `None` is all of them.
    below: Option<usize>,
}

impl<V> Table<V> {
    pub fn new(max_keys: usize) -> Self {
        let parts = 1 << (max_keys / MIN_KEYS_PER_PART).clamp(1, MAX_PARTS).ilog2();
        Self {
            parts: (0..parts)
                .map(|_| Mutex::new(Part { entries: DenseMap::default(), hand: 0, added: 0 }))
                .collect(),
            spread: RandomState::default(),
            len: AtomicUsize::new(0),
            max_keys,
        }
    }

    pub fn max_keys(&self) -> usize {
        self.max_keys
    }

    /// Runs `change` on an entry, which is made with `new` if it is missing.
    pub fn update<T>(
        &self,
        id: StateId,
        now: Micros,
        new: impl FnOnce() -> V,
        change: impl FnOnce(&mut Entry<V>) -> T,
    ) -> T {
        change(self.parts[self.part_of(id)].lock().entry(self, id, now, new))
    }

    pub fn update_existing<T>(&self, id: StateId, change: impl FnOnce(&mut Entry<V>) -> T) -> Option<T> {
        let entries = &mut self.parts[self.part_of(id)].lock().entries;
        entries.position(&id).map(|position| change(entries.at(position)))
    }

    /// Brings entries, and what `read` reads of them, into the processor's cache. In this short loop the
    /// waits for memory overlap, as they cannot with other work between them.
    pub fn preload<T>(&self, ids: &[StateId], read: impl Fn(&V) -> T) {
        for ids in ids.chunks(PRELOADED_TOGETHER) {
            let mut locked = self.lock(ids.iter().copied());
            for id in ids {
                let entries = &mut locked.part(*id).entries;
                black_box(entries.position(id).map(|position| read(&entries.at(position).value)));
            }
        }
    }

    /// Locks in ascending order, so that two requests cannot deadlock.
    pub fn lock(&self, ids: impl Iterator<Item = StateId>) -> Locked<'_, V> {
        let set = ids.fold(0u64, |set, id| set | 1 << self.part_of(id));
        Locked { table: self, set, parts: indices(set).map(|index| self.parts[index].lock()).collect() }
    }

    /// Visits up to `count` more entries, and returns false once there are none. It walks backwards,
    /// so an entry that a removal moves may come twice but is never missed.
    pub fn scan(&self, cursor: &mut Cursor, count: usize, mut visit: impl FnMut(StateId, &Entry<V>)) -> bool {
        let Some(part) = self.parts.get(cursor.part) else { return false };
        let entries = &mut part.lock().entries;
        let end = cursor.below.map_or(entries.len(), |below| below.min(entries.len()));
        let start = end.saturating_sub(count);
        (start..end).for_each(|position| visit(*entries.key(position), entries.at(position)));
        *cursor = match start {
            0 => Cursor { part: cursor.part + 1, below: None },
            _ => Cursor { part: cursor.part, below: Some(start) },
        };
        true
    }

    fn part_of(&self, id: StateId) -> usize {
        self.spread.hash_one(id.0) as usize & (self.parts.len() - 1)
    }
}

impl<V> Locked<'_, V> {
    /// `id` is one of those that were locked.
    pub fn entry(&mut self, id: StateId, now: Micros, new: impl FnOnce() -> V) -> &mut Entry<V> {
        let table = self.table;
        self.part(id).entry(table, id, now, new)
    }

    fn part(&mut self, id: StateId) -> &mut Part<V> {
        let lower = self.set & ((1 << self.table.part_of(id)) - 1);
        &mut self.parts[lower.count_ones() as usize]
    }
}

impl<V> Part<V> {
    fn entry(
        &mut self,
        table: &Table<V>,
        id: StateId,
        now: Micros,
        new: impl FnOnce() -> V,
    ) -> &mut Entry<V> {
        let index = self.entries.position(&id).unwrap_or_else(|| {
            self.make_room(table, now);
            self.entries.push(id, Entry { value: new(), keep_until: now, owner: 0, worth: 0 })
        });
        self.entries.at(index)
    }

    /// New entries clear the expired ones, so no sweep of the whole table is ever needed.
    fn make_room(&mut self, table: &Table<V>, now: Micros) {
        self.added = (self.added + 1) % CLEAR_EVERY;
        if self.added == 0 {
            let before = self.entries.len();
            for _ in 0..2 * CLEAR_EVERY {
                if let Some(index) = self.next_index()
                    && self.entries.at(index).keep_until < now
                {
                    self.entries.remove(index);
                }
            }
            table.len.fetch_sub(before - self.entries.len(), Relaxed);
        }
        let grow = |len| (len < table.max_keys).then_some(len + 1);
        if table.len.fetch_update(Relaxed, Relaxed, grow).is_err() && !self.evict(now) {
            table.len.fetch_add(1, Relaxed);
        }
    }

    fn evict(&mut self, now: Micros) -> bool {
        let mut least: Option<(u64, usize)> = None;
        for seen in 1..=SAMPLE.1.min(self.entries.len()) {
            let Some(index) = self.next_index() else { break };
            let entry = self.entries.at(index);
            let candidate = (if entry.keep_until < now { 0 } else { entry.worth }, index);
            let best = *least.insert(least.map_or(candidate, |least| least.min(candidate)));
            if seen >= SAMPLE.0 && best.0 < FULLY_USED {
                break;
            }
        }
        least.inspect(|&(_, index)| self.entries.remove(index)).is_some()
    }

    fn next_index(&mut self) -> Option<usize> {
        self.hand = if self.hand + 1 < self.entries.len() { self.hand + 1 } else { 0 };
        (self.entries.len() > 0).then_some(self.hand)
    }
}

impl<V> Entry<V> {
    /// Records how much it would matter to forget this entry, after a step that gave `reading`.
    pub fn appraise(&mut self, rule: &Rule, now: Micros, reading: &Reading) {
        self.worth = if reading.banned || rule.shape == Shape::Slots {
            u64::MAX
        } else if !reading.has_room() {
            FULLY_USED + now.unsigned_abs()
        } else if reading.remaining == 0 {
            self.worth.max(FULLY_USED)
        } else {
            let left = reading.remaining as f32 / rule.capacity as f32;
            ((1.0 - left) * (FULLY_USED - 1) as f32) as u64
        };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn insert(table: &Table<()>, key: u64, now: Micros, keep_until: Micros) {
        table.update(StateId(key, 0), now, || (), |entry| entry.keep_until = keep_until);
    }

    #[test]
    fn a_full_table_stays_at_its_size() {
        let table = Table::new(5000);
        (0..30_000).for_each(|key| insert(&table, key, 0, Micros::MAX));
        assert_eq!(table.len.load(Relaxed), 5000);
    }

    #[test]
    fn expired_keys_make_way_without_a_sweep() {
        let table = Table::new(1_000_000);
        (0..50_000).for_each(|minute| insert(&table, minute as u64, minute, minute + 60));
        assert!(table.len.load(Relaxed) < 600, "{:?} keys", table.len);
    }

    #[test]
    fn a_scan_misses_no_entry_while_others_come_and_go() {
        let table = Table::new(100_000);
        (0..6000).for_each(|key| insert(&table, key, 0, if key % 2 == 0 { Micros::MAX } else { 0 }));
        let (mut cursor, mut seen, mut fresh) = (Cursor::default(), HashSet::new(), 10_000..);
        while table.scan(&mut cursor, 7, |id, _| _ = seen.insert(id.0)) {
            fresh.by_ref().take(5).for_each(|key| insert(&table, key, 1, 0));
        }
        assert!((0..6000).step_by(2).all(|key| seen.contains(&key)));
    }
}
