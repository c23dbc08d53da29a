//! A hash map that can be walked by position and wastes no memory as it grows.
//!
//! Ordinary maps double, so for large entries half their memory is empty and the old half lingers
//! in the allocator. Here entries sit in small chunks that never move, and only positions are hashed.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

const CHUNK: usize = 64;

pub(super) struct DenseMap<K, V> {
    positions: HashTable<u32>,
    /// All full but the last.
    chunks: Vec<Vec<(K, V)>>,
    hasher: RandomState,
}

impl<K, V> Default for DenseMap<K, V> {
    fn default() -> Self {
        Self { positions: HashTable::new(), chunks: Vec::new(), hasher: RandomState::default() }
    }
}

fn key_at<K, V>(chunks: &[Vec<(K, V)>], position: u32) -> &K {
    &chunks[position as usize / CHUNK][position as usize % CHUNK].0
}

impl<K: Hash + Eq, V> DenseMap<K, V> {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn position(&self, key: &K) -> Option<usize> {
        let found = self.positions.find(self.hasher.hash_one(key), |&at| key_at(&self.chunks, at) == key);
        found.map(|&at| at as usize)
    }

    pub fn key(&self, position: usize) -> &K {
        key_at(&self.chunks, position as u32)
    }

    pub fn at(&mut self, position: usize) -> &mut V {
        &mut self.chunks[position / CHUNK][position % CHUNK].1
    }

    /// Adds a key that is not there, and returns its position.
    pub fn push(&mut self, key: K, value: V) -> usize {
        let (position, hash) = (self.len(), self.hasher.hash_one(&key));
        if position / CHUNK == self.chunks.len() {
            self.chunks.push(Vec::with_capacity(CHUNK));
        }
        self.chunks[position / CHUNK].push((key, value));
        self.positions
            .insert_unique(hash, position as u32, |&at| self.hasher.hash_one(key_at(&self.chunks, at)));
        position
    }

    /// The last entry takes its position.
    pub fn remove(&mut self, position: usize) {
        let (position, last) = (position as u32, self.len() - 1);
        let [hash, last_hash] =
            [position, last as u32].map(|at| self.hasher.hash_one(key_at(&self.chunks, at)));
        if let Ok(found) = self.positions.find_entry(hash, |&at| at == position) {
            found.remove();
        }
        let moved = self.chunks[last / CHUNK].pop();
        if let Some((moved, at)) = moved.zip(self.positions.find_mut(last_hash, |&at| at as usize == last)) {
            *at = position;
            self.chunks[position as usize / CHUNK][position as usize % CHUNK] = moved;
        }
        self.chunks.truncate(last / CHUNK + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_an_ordinary_map() {
        let (mut dense, mut ordinary) = (DenseMap::default(), std::collections::HashMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for value in 0..50_000 {
            let key = random.u16(..500);
            let position = dense.position(&key);
            assert_eq!(position.map(|position| *dense.at(position)), ordinary.get(&key).copied());
            let is_growing = value / 5000 % 2 == 0;
            match position {
                None if is_growing => _ = (dense.push(key, value), ordinary.insert(key, value)),
                Some(position) if !is_growing || random.bool() => {
                    _ = (dense.remove(position), ordinary.remove(&key))
                }
                _ => {}
            }
            assert_eq!(dense.len(), ordinary.len());
        }
    }
}
