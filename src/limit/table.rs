//! This replica's states, bounded in number.
//!
//! Anyone can mint keys, so a full table must choose what to forget. It forgets the client that has
//! used least. One that is being refused goes only if all that it is compared with are too.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::Reading;
use super::algorithm::State;
use super::dense_map::DenseMap;
use super::rule::{Address, Rule, Shape};
use super::shared::Mirror;
use crate::clock::Micros;

const MAX_SHARDS: usize = 64;
const MIN_KEYS_PER_SHARD: usize = 1024;
/// A full table compares this many entries, or up to the second number while all are protected.
const SAMPLE: (usize, usize) = (8, 1024);
/// Worth up to here is the share of a budget that is used. Above, it is the time of a refusal.
const FULLY_USED: u64 = 1 << 16;

pub(super) struct Table {
    shards: Box<[Mutex<Shard>]>,
    /// Seeded, so that a client cannot aim its keys at one shard.
    spread: RandomState,
    len: AtomicUsize,
    max_keys: usize,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    entries: DenseMap<Address, Entry>,
    /// Walks the entries, looking for one to drop.
    hand: usize,
}

pub(super) struct Entry {
    pub state: State,
    /// Present when `state` is a copy of what Redis holds.
    pub mirror: Option<Box<Mirror>>,
    keep_until: Micros,
    worth: u64,
}

/// Some shards, locked together.
pub(super) struct Locked<'a> {
    table: &'a Table,
    shards: SmallVec<[(usize, MutexGuard<'a, Shard>); 4]>,
}

impl Table {
    pub fn new(max_keys: usize) -> Self {
        let shards = 1 << (max_keys / MIN_KEYS_PER_SHARD).clamp(1, MAX_SHARDS).ilog2();
        Self {
            shards: (0..shards).map(|_| Mutex::default()).collect(),
            spread: RandomState::default(),
            len: AtomicUsize::new(0),
            max_keys,
        }
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub fn max_keys(&self) -> usize {
        self.max_keys
    }

    /// Runs `change` on an entry, which is made if it is missing.
    pub fn update<T>(
        &self,
        address: Address,
        rule: &Rule,
        now: Micros,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> T {
        change(self.shards[self.shard_of(address)].lock().entry(self, address, rule, now))
    }

    pub fn update_existing<T>(&self, address: Address, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let entries = &mut self.shards[self.shard_of(address)].lock().entries;
        entries.position(&address).map(|position| change(entries.at(position)))
    }

    /// Locks in ascending order, so that two requests cannot deadlock.
    pub fn lock(&self, addresses: impl Iterator<Item = Address>) -> Locked<'_> {
        let mut wanted = addresses.fold(0u64, |set, address| set | 1 << self.shard_of(address));
        let mut shards = SmallVec::new();
        while wanted != 0 {
            let index = wanted.trailing_zeros() as usize;
            shards.push((index, self.shards[index].lock()));
            wanted &= wanted - 1;
        }
        Locked { table: self, shards }
    }

    fn shard_of(&self, address: Address) -> usize {
        self.spread.hash_one(address.0) as usize & (self.shards.len() - 1)
    }
}

impl Locked<'_> {
    /// `address` is one of those that were locked.
    pub fn entry(&mut self, address: Address, rule: &Rule, now: Micros) -> &mut Entry {
        let wanted = self.table.shard_of(address);
        let at = self.shards.partition_point(|(index, _)| *index < wanted);
        self.shards[at].1.entry(self.table, address, rule, now)
    }
}

impl Shard {
    fn entry(&mut self, table: &Table, address: Address, rule: &Rule, now: Micros) -> &mut Entry {
        let index = self.entries.position(&address).unwrap_or_else(|| {
            self.make_room(table, now);
            let entry = Entry { state: State::new(rule), mirror: None, keep_until: now, worth: 0 };
            self.entries.push(address, entry)
        });
        self.entries.at(index)
    }

    /// Each new entry clears up to two expired ones, so no sweep is ever needed.
    fn make_room(&mut self, table: &Table, now: Micros) {
        let mut cleared = 0;
        for _ in 0..2 {
            if let Some(index) = self.next_index()
                && self.entries.at(index).keep_until < now
            {
                self.entries.remove(index);
                cleared += 1;
            }
        }
        if cleared > 0 {
            table.len.fetch_sub(cleared - 1, Relaxed);
            return;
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

impl Entry {
    /// Brings the state to this replica's `now`, and returns that moment on the state's own clock.
    pub fn advance(&mut self, rule: &Rule, now: Micros) -> Micros {
        let now = now + self.clock_offset();
        self.state.advance(rule, now);
        now
    }

    /// Records how long the entry matters, and how much, after a step that gave `reading`.
    pub fn appraise(&mut self, rule: &Rule, now: Micros, reading: &Reading) {
        self.keep_until = self.state.expires_at(rule) - self.clock_offset();
        if let Some(mirror) = &self.mirror {
            self.keep_until = self.keep_until.max(mirror.useful_until());
        }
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

    /// After a refund, which can only shorten the time that the entry matters.
    pub fn shorten(&mut self, rule: &Rule) {
        match &mut self.mirror {
            Some(mirror) => mirror.forget_refusal(),
            None => self.keep_until = self.state.expires_at(rule),
        }
    }

    pub fn keep_until(&mut self, moment: Micros) {
        self.keep_until = self.keep_until.max(moment);
    }

    pub fn clock_offset(&self) -> Micros {
        self.mirror.as_ref().map_or(0, |mirror| mirror.clock_offset)
    }
}
