//! Bounds how many requests wait on one replica, without letting one client take all the room.
//!
//! A key may take another seat only while it has fewer than are still free, and an address while it has
//! fewer than half of that. However many try, room is left for a newcomer.

use std::hash::Hash;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::caller::Source;
use super::rule::StateId;

const SEATS: usize = 10_000;

#[derive(Default)]
pub(super) struct Seats(Mutex<Taken>);

#[derive(Default)]
struct Taken {
    total: usize,
    by_key: Counts<StateId>,
    by_source: Counts<u64>,
}

struct Counts<K>(HashMap<K, usize>);

/// Dropping it frees the seat.
pub(super) struct Seat<'a> {
    seats: &'a Seats,
    keys: SmallVec<[StateId; 1]>,
    source: Source,
}

impl Seats {
    pub fn taken(&self) -> usize {
        self.0.lock().total
    }

    /// A seat for a request that may wait for any of `keys`.
    pub fn take(&self, keys: impl Iterator<Item = StateId>, source: Source) -> Option<Seat<'_>> {
        let (keys, taken) = (SmallVec::from_iter(keys), &mut *self.0.lock());
        let free = SEATS.saturating_sub(taken.total);
        let is_fair = keys.iter().all(|key| taken.by_key.of(key) < free)
            && source.is_none_or(|source| taken.by_source.of(&source) * 2 < free);
        (free > 0 && is_fair).then(|| self.seat(taken, keys, source))
    }

    /// The seat of a request that was just dropped from its line, and is about to give it up.
    pub fn take_over(&self, keys: impl Iterator<Item = StateId>, source: Source) -> Seat<'_> {
        self.seat(&mut self.0.lock(), keys.collect(), source)
    }

    fn seat(&self, taken: &mut Taken, keys: SmallVec<[StateId; 1]>, source: Source) -> Seat<'_> {
        taken.total += 1;
        keys.iter().for_each(|&key| taken.by_key.add(key));
        source.into_iter().for_each(|source| taken.by_source.add(source));
        Seat { seats: self, keys, source }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let taken = &mut *self.seats.0.lock();
        taken.total -= 1;
        self.keys.iter().for_each(|key| taken.by_key.remove(key));
        self.source.iter().for_each(|source| taken.by_source.remove(source));
    }
}

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq> Counts<K> {
    fn of(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    fn add(&mut self, key: K) {
        *self.0.entry(key).or_default() += 1;
    }

    fn remove(&mut self, key: &K) {
        match self.0.get_mut(key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.0.remove(key),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(seats: &Seats, key: u64, source: u64) -> Option<Seat<'_>> {
        seats.take([StateId(key, 0)].into_iter(), Some(source))
    }

    #[test]
    fn neither_a_key_nor_an_address_takes_every_seat() {
        let seats = Seats::default();
        let one_key = Vec::from_iter((0..20_000).filter_map(|source| take(&seats, 0, source)));
        let one_address = Vec::from_iter((1..20_000).filter_map(|key| take(&seats, key, 30_000)));
        assert_eq!((one_key.len(), one_address.len()), (5000, 1667));
        assert!(take(&seats, 30_000, 0).is_some());
        drop((one_key, one_address));
        let taken = seats.0.lock();
        assert_eq!((taken.total, taken.by_key.0.len(), taken.by_source.0.len()), (0, 0, 0));
    }
}
