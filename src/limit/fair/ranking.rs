//! Members ordered by a count, and among equals by how long they have had it.
//!
//! Members with the same count share a list, so the work depends on how many different counts there
//! are, and not on how many members. Counts that add up to N have at most √(2N) different values.

use std::collections::BTreeMap;

use foldhash::HashMap;

#[derive(Default)]
pub(super) struct Ranking {
    /// Each count's list is a ring, and this is its earliest member.
    earliest: BTreeMap<usize, u64>,
    neighbours: HashMap<u64, Neighbours>,
}

#[derive(Clone, Copy, Default)]
struct Neighbours {
    before: u64,
    after: u64,
}

impl Ranking {
    /// Moves a member from one count to another. `None` is outside the ranking.
    pub fn shift(&mut self, member: u64, from: Option<usize>, to: Option<usize>) {
        if from != to {
            from.into_iter().for_each(|count| self.remove(member, count));
            to.into_iter().for_each(|count| self.insert(member, count));
        }
    }

    /// The earliest of the lowest.
    pub fn first(&self) -> Option<u64> {
        self.earliest.values().next().copied()
    }

    /// The latest of the highest.
    pub fn last(&self) -> Option<u64> {
        Some(self.neighbours.get(self.earliest.values().next_back()?)?.before)
    }

    fn insert(&mut self, member: u64, count: usize) {
        let earliest = *self.earliest.entry(count).or_insert(member);
        let latest = self.neighbours.get(&earliest).map_or(member, |earliest| earliest.before);
        self.link(latest, member);
        self.link(member, earliest);
    }

    fn remove(&mut self, member: u64, count: usize) {
        let Some(Neighbours { before, after }) = self.neighbours.remove(&member) else { return };
        if after == member {
            self.earliest.remove(&count);
            return;
        }
        self.link(before, after);
        if self.earliest.get(&count) == Some(&member) {
            self.earliest.insert(count, after);
        }
    }

    fn link(&mut self, before: u64, after: u64) {
        self.neighbours.entry(before).or_default().after = after;
        self.neighbours.entry(after).or_default().before = before;
    }
}
