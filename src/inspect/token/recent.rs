//! Remembers what came of the tokens that were seen lately, in bounded memory.
//!
//! There are two generations. When the young one is full, the old one is forgotten and the young
//! one takes its place. A token that is seen again moves back, so those in use stay.

use std::mem;

use foldhash::HashMap;

/// About what an entry takes beside its token.
const OVERHEAD: usize = 160;

/// A token is compared whole, so no other can pass for it.
pub struct Recent<T> {
    young: HashMap<Box<[u8]>, (T, usize)>,
    old: HashMap<Box<[u8]>, (T, usize)>,
    young_bytes: usize,
    most_bytes: usize,
}

impl<T: Clone> Recent<T> {
    pub fn new(most_bytes: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), young_bytes: 0, most_bytes }
    }

    pub fn get(&mut self, token: &[u8]) -> Option<T> {
        if let Some((value, _)) = self.young.get(token) {
            return Some(value.clone());
        }
        let (value, bytes) = self.old.remove(token)?;
        self.insert(token, value.clone(), bytes);
        Some(value)
    }

    /// `bytes` is the memory that `value` points to.
    pub fn insert(&mut self, token: &[u8], value: T, bytes: usize) {
        let size = token.len() + bytes + OVERHEAD;
        if self.young_bytes + size > self.most_bytes / 2 {
            (self.old, self.young_bytes) = (mem::take(&mut self.young), 0);
        }
        self.young_bytes += size;
        self.young.insert(token.into(), (value, bytes));
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.most_bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_in_use_outlasts_a_flood_of_others() {
        let mut recent = Recent::new(100 * OVERHEAD);
        recent.insert(b"in use", 0, 0);
        for other in 1..10_000_u32 {
            recent.insert(&other.to_be_bytes(), other, 0);
            assert_eq!(recent.get(b"in use"), Some(0));
            assert!(recent.young.len() + recent.old.len() <= 100);
        }
    }
}
