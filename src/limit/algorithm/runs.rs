//! Permits that each return a window after they were taken: a sliding window or log.

use std::collections::VecDeque;

use crate::clock::Micros;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Runs {
    used: u64,
    /// Earliest first, none empty.
    runs: VecDeque<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Run {
    permits: u64,
    returns: Micros,
}

impl Runs {
    pub fn with_capacity(runs: usize) -> Self {
        Self { used: 0, runs: VecDeque::with_capacity(runs) }
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    /// Adds permits that come back at `returns`, which is returned.
    pub fn add(&mut self, permits: u64, returns: Micros) -> Micros {
        if permits == 0 {
            return returns;
        }
        self.used += permits;
        match self.find(returns) {
            Ok(at) => self.runs[at].permits += permits,
            Err(at) => {
                // Most clients are quiet and never need a second run.
                if self.runs.capacity() == 0 {
                    self.runs.reserve_exact(1);
                }
                self.runs.insert(at, Run { permits, returns });
            }
        }
        returns
    }

    pub(super) fn remove(&mut self, permits: u64, returns: Micros) {
        let Ok(at) = self.find(returns) else { return };
        let permits = permits.min(self.runs[at].permits);
        self.used -= permits;
        self.runs[at].permits -= permits;
        if self.runs[at].permits == 0 {
            self.runs.remove(at);
        }
    }

    fn find(&self, returns: Micros) -> Result<usize, usize> {
        match self.runs.back() {
            Some(last) if last.returns == returns => Ok(self.runs.len() - 1),
            Some(last) if last.returns > returns => {
                self.runs.binary_search_by_key(&returns, |run| run.returns)
            }
            _ => Err(self.runs.len()),
        }
    }

    /// Returns what is still in use.
    pub(super) fn expire(&mut self, now: Micros) -> u64 {
        while let Some(run) = self.runs.pop_front_if(|run| run.returns <= now) {
            self.used -= run.permits;
        }
        self.used
    }

    /// When the oldest `permits` are all back.
    pub(super) fn returned_by(&self, permits: u64) -> Micros {
        let mut returned = 0;
        let enough = self.runs.iter().find(|run| {
            returned += run.permits;
            returned >= permits
        });
        enough.map_or(self.last_return(), |run| run.returns)
    }

    pub(super) fn last_return(&self) -> Micros {
        self.runs.back().map_or(0, |run| run.returns)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, Micros)> {
        self.runs.iter().map(|run| (run.permits, run.returns))
    }
}
