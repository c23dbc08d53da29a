//! Tells at little cost that the cache has nothing to recall of a client.
//!
//! A search of a large cache waits for memory three times, and for a quiet client it is in vain. Only a
//! *regular* gains by it: a client that is refused, or comes back while its last answer is still good.
//! Regulars are few, so they are marked in a table that stays in the processor's cache. Clients share
//! its cells, so a mark can mislead, which costs one search.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::clock::Micros;
use crate::limit::rule::StateId;

const CELLS: usize = 1024;

/// Each cell holds the time until which it is marked.
pub struct Regulars([AtomicI64; CELLS]);

impl Default for Regulars {
    fn default() -> Self {
        Self([const { AtomicI64::new(0) }; _])
    }
}

impl Regulars {
    pub fn mark(&self, id: StateId, until: Micros) {
        self.cell(id).fetch_max(until, Relaxed);
    }

    pub fn may_include(&self, id: StateId, now: Micros) -> bool {
        now < self.cell(id).load(Relaxed)
    }

    fn cell(&self, id: StateId) -> &AtomicI64 {
        &self.0[id.0 as usize % CELLS]
    }
}
