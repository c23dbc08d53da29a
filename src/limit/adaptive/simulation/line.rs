//! A model of one replica's line: a free slot goes to the waiting client that holds the fewest.

use std::collections::{BTreeMap, VecDeque};

use crate::clock::Micros;

pub const CLIENTS: usize = 21;

/// Requests leave it as their client and the time at which they arrived.
#[derive(Clone, Default)]
pub struct Line {
    pub in_flight: u64,
    held: [u64; CLIENTS],
    waiting: BTreeMap<usize, VecDeque<Micros>>,
}

impl Line {
    pub fn join(&mut self, client: usize, now: Micros) {
        self.waiting.entry(client).or_default().push_back(now);
    }

    pub fn admit(&mut self, limit: u64) -> Option<(usize, Micros)> {
        if self.in_flight >= limit {
            return None;
        }
        let (&client, _) =
            self.waiting.iter().min_by_key(|&(&client, times)| (self.held[client], times[0]))?;
        self.held[client] += 1;
        self.in_flight += 1;
        self.leave(client)
    }

    pub fn shed(&mut self, arrived_by: Micros) -> Option<(usize, Micros)> {
        let (&client, _) = self.waiting.iter().find(|(_, times)| times[0] <= arrived_by)?;
        self.leave(client)
    }

    pub fn release(&mut self, client: usize) {
        self.held[client] -= 1;
        self.in_flight -= 1;
    }

    fn leave(&mut self, client: usize) -> Option<(usize, Micros)> {
        let arrived = self.waiting.get_mut(&client)?.pop_front()?;
        self.waiting.retain(|_, times| !times.is_empty());
        Some((client, arrived))
    }
}
