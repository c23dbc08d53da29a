//! Finding and reporting the states that the store has lost.
//!
//! A loss shows when a client comes back to a replica that knows it. But the client may go to another
//! replica first. So after the store has been away, each replica also looks at the states that it knows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::backlog::BATCH;
use super::job::Then;
use super::remote::Remote;
use super::store::Action;
use crate::clock::{Micros, SECOND};
use crate::limit::algorithm::Purpose;
use crate::limit::charge::Ticket;
use crate::limit::rule::Claim;
use crate::limit::table::Cursor;

/// A failover loses only what was written shortly before it.
const FAILOVER_LOSS: Micros = 60 * SECOND;
const LOG_EVERY: Micros = 60 * SECOND;
/// The cache is walked in steps of this many entries, and up to so many steps in one round of upkeep.
const STEP: usize = 64;
const STEPS: usize = 256;

#[derive(Default)]
pub struct Losses {
    count: AtomicU64,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Looks at the states that were heard since that time.
    search: Option<(Micros, Cursor)>,
    /// The store's own count of the times that it has lost everything.
    data_losses: u64,
    logged: u64,
    next_log: Micros,
}

impl Losses {
    pub fn note(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Starts a search after an outage that began at `start`.
    pub fn search_after_outage(&self, start: Micros) {
        self.progress.lock().search_since(start - FAILOVER_LOSS);
    }

    /// Returns whether the store has just been found to have lost everything.
    pub fn upkeep(&self, remote: &Remote, now: Micros) -> bool {
        let progress = &mut *self.progress.lock();
        let data_losses = remote.store.data_losses();
        let lost_everything = std::mem::replace(&mut progress.data_losses, data_losses) != data_losses;
        if lost_everything {
            progress.search_since(Micros::MIN);
        }
        progress.search.take_if(|(since, cursor)| !search(remote, *since, cursor, now));
        let count = self.count();
        if count > progress.logged && now >= progress.next_log {
            tracing::warn!(
                clients = count - progress.logged,
                "Redis has lost counts or bans, by a restart, a failover or eviction; putting back those seen here"
            );
            (progress.logged, progress.next_log) = (count, now + LOG_EVERY);
        }
        lost_everything
    }
}

impl Progress {
    fn search_since(&mut self, moment: Micros) {
        let since = self.search.take().map_or(moment, |(earlier, _)| earlier.min(moment));
        self.search = Some((since, Cursor::default()));
    }
}

/// Queues a few batches of looks, so that checks hardly wait behind them. Returns false at the end.
fn search(remote: &Remote, since: Micros, cursor: &mut Cursor, now: Micros) -> bool {
    let live_shards = || (0..remote.shards.len()).filter(|&shard| remote.is_up(shard));
    let queued = || live_shards().map(|shard| remote.updates(shard)).sum::<usize>();
    (0..STEPS).take_while(|_| live_shards().next().is_some() && queued() < 2 * BATCH).all(|_| {
        remote.cache.scan(cursor, STEP, |id, entry| {
            let claim = Claim { rule: &entry.value.rule, client: entry.value.rule.client_of(id), cost: 1 };
            if entry.value.was_heard_since(since, now) && remote.is_up(remote.store.shard_of(claim.client)) {
                let look = Action::Take { purpose: Purpose::Look, charge: false };
                remote.push(look, claim, Ticket::default(), Then::Compare);
            }
        })
    })
}
