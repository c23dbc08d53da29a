//! One kind of traffic, and the answers that show it to have done what it is for.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};

/// How long any one step may take before the run fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub path: &'static str,
    pub requests: usize,
    /// How many are in flight at once: connections, or streams in HTTP/2.
    pub parallel: usize,
    /// Clients take turns.
    pub clients: usize,
    pub body_bytes: usize,
    /// Each of these must be seen, and no other.
    pub statuses: &'static [u16],
}

impl Load {
    pub const fn new(path: &'static str, requests: usize, clients: usize) -> Self {
        Self { path, requests, parallel: 64, clients, body_bytes: 0, statuses: &[200] }
    }

    pub const fn parallel(self, parallel: usize) -> Self {
        Self { parallel, ..self }
    }

    pub const fn posting(self, body_bytes: usize) -> Self {
        Self { body_bytes, ..self }
    }

    pub const fn answered(self, statuses: &'static [u16]) -> Self {
        Self { statuses, ..self }
    }

    /// Never fewer than two rounds.
    pub fn scaled(self, percent: usize) -> Self {
        Self { requests: (self.requests * percent / 100).max(2 * self.parallel), ..self }
    }

    /// The clients that send at once, round by round.
    pub fn rounds(self) -> impl Iterator<Item = impl Iterator<Item = usize>> {
        let firsts = (0..self.requests).step_by(self.parallel);
        firsts.map(move |first| (first..first + self.parallel).map(move |request| request % self.clients))
    }

    pub fn check(&self, seen: &BTreeSet<u16>) -> Result<()> {
        ensure!(seen.iter().eq(self.statuses), "the answers were {seen:?}");
        Ok(())
    }
}
