//! The fleet's last hour of traffic, which would be costly for every replica to read all the time.
//!
//! Time is cut into ticks, and ticks into pages. Each page is a topic in Redis. A replica writes
//! only its note on the current page, and only when it has traffic. The others' notes are read when
//! someone looks, and a finished page only once. So a replica's figures stay after it has gone.
//!
//! A note that Redis missed or lost is posted again later, when its page may be finished. So each replica
//! also posts a revision, which it raises then, and a reader that sees it change reads every page again.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::notes;
use super::traffic::Traffic;
use crate::clock::{SECOND, duration};
use crate::limit::{Limiter, ReplicaId, StoreError};
use crate::replica::Replica;

/// A moment, in steps of [`TICK_SECONDS`] on Redis's clock, so that replicas agree. A tick's sample
/// is the traffic since the tick before.
pub type Tick = i64;
pub type Samples = BTreeMap<Tick, Traffic>;

pub const TICK_SECONDS: i64 = 2;
pub const KEPT_SECONDS: i64 = 3600;
const TICKS_PER_PAGE: Tick = 15;
/// How long after its end a page may still be written to by a replica that is slow.
const SETTLING_TICKS: Tick = 5;
const PAGES_READ_AT_ONCE: usize = 8;
const KEEP: Duration = Duration::from_secs(KEPT_SECONDS.unsigned_abs());
const REVISIONS: &str = "traffic:revisions";
/// How often a replica makes sure that Redis still has its notes.
const CHECK_EVERY: Tick = 3;

#[derive(Default)]
pub struct History {
    own: RefCell<Samples>,
    /// The sum of the other replicas.
    others: RefCell<BTreeMap<i64, Page>>,
    /// As they were when `others` was read.
    revisions: RefCell<BTreeSet<(ReplicaId, Vec<u8>)>>,
}

/// What Redis has yet to be told.
#[derive(Default)]
struct Backlog {
    pages: BTreeSet<i64>,
    revision: u64,
    posted_revision: Option<u64>,
}

#[derive(Default)]
struct Page {
    samples: Samples,
    finished: bool,
}

pub fn current_tick(limiter: &Limiter) -> Tick {
    limiter.date() / (TICK_SECONDS * SECOND)
}

async fn next_tick(limiter: &Limiter) -> Tick {
    let length = TICK_SECONDS * SECOND;
    tokio::time::sleep(duration(length - limiter.date() % length)).await;
    // The nearest, since the first answer from Redis may have moved the clock meanwhile.
    (limiter.date() + length / 2) / length
}

fn topic(page: i64) -> String {
    format!("traffic:{page}")
}

impl History {
    pub async fn record(&self, replica: &Replica) {
        let limiter = &replica.limiter;
        let (mut earlier, mut backlog) = (Traffic::default(), Backlog::default());
        loop {
            let tick = next_tick(limiter).await;
            let oldest = tick - KEPT_SECONDS / TICK_SECONDS;
            self.forget_before(oldest);
            let so_far = Traffic::so_far(&replica.metrics);
            if so_far != earlier {
                self.own.borrow_mut().entry(tick).or_default().add(&so_far.since(&earlier));
                backlog.pages.insert(tick / TICKS_PER_PAGE);
                earlier = so_far;
            }
            backlog.pages = backlog.pages.split_off(&(oldest / TICKS_PER_PAGE));
            if limiter.has_redis() && !self.own.borrow().is_empty() {
                // The limiter logs a failure, and the backlog stays for the next tick.
                let _ = self.post(limiter, &mut backlog, tick).await;
            }
        }
    }

    async fn post(&self, limiter: &Limiter, backlog: &mut Backlog, now: Tick) -> Result<(), StoreError> {
        if backlog.posted_revision.is_some() && now % CHECK_EVERY == 0 {
            let revisions = limiter.read(REVISIONS).await?;
            if revisions.iter().all(|(author, _)| *author != limiter.replica_id()) {
                backlog.pages.extend(self.own.borrow().keys().map(|tick| tick / TICKS_PER_PAGE));
                backlog.posted_revision = None;
            }
        }
        while let Some(&page) = backlog.pages.last() {
            let ticks = page * TICKS_PER_PAGE..(page + 1) * TICKS_PER_PAGE;
            let note =
                Samples::from_iter(self.own.borrow().range(ticks).map(|(tick, it)| (*tick, it.clone())));
            backlog.revision += u64::from(page < now / TICKS_PER_PAGE);
            notes::post(limiter, &topic(page), &note, KEEP).await?;
            backlog.pages.pop_last();
        }
        if backlog.posted_revision != Some(backlog.revision) {
            notes::post(limiter, REVISIONS, &backlog.revision, KEEP).await?;
            backlog.posted_revision = Some(backlog.revision);
        }
        Ok(())
    }

    fn forget_before(&self, oldest: Tick) {
        let mut own = self.own.borrow_mut();
        *own = own.split_off(&oldest);
        let mut others = self.others.borrow_mut();
        *others = others.split_off(&(oldest / TICKS_PER_PAGE));
    }

    /// Brings the other replicas' pages up to date, from `first` on.
    pub async fn catch_up(&self, limiter: &Limiter, first: Tick) -> Result<(), StoreError> {
        let now = current_tick(limiter);
        let revisions = BTreeSet::from_iter(limiter.read(REVISIONS).await?);
        if !revisions.is_subset(&self.revisions.replace(revisions.clone())) {
            self.others.borrow_mut().values_mut().for_each(|page| page.finished = false);
        }
        let unfinished: Vec<_> = (first / TICKS_PER_PAGE..=now / TICKS_PER_PAGE)
            .filter(|page| !self.others.borrow().get(page).is_some_and(|page| page.finished))
            .collect();
        for pages in unfinished.rchunks(PAGES_READ_AT_ONCE) {
            let reads = pages.iter().map(|page| self.read_page(limiter, *page, now));
            futures_util::future::try_join_all(reads).await?;
        }
        Ok(())
    }

    async fn read_page(&self, limiter: &Limiter, page: i64, now: Tick) -> Result<(), StoreError> {
        let notes: Vec<Samples> = notes::of_others(limiter, &topic(page)).await?;
        let mut samples = Samples::new();
        for (tick, sample) in notes.iter().flatten() {
            samples.entry(*tick).or_default().add(sample);
        }
        let mut others = self.others.borrow_mut();
        let known = others.entry(page).or_default();
        known.finished = now >= (page + 1) * TICKS_PER_PAGE + SETTLING_TICKS;
        // A sample can only grow, so a smaller one means that Redis has lost a note.
        for (tick, sample) in samples {
            let known = known.samples.entry(tick).or_default();
            if sample.total.requests() >= known.total.requests() {
                *known = sample;
            }
        }
        Ok(())
    }

    /// Visits every sample from `first` on, in no order.
    pub fn visit(&self, first: Tick, mut visitor: impl FnMut(Tick, &Traffic)) {
        let (own, others) = (self.own.borrow(), self.others.borrow());
        let all = others.values().map(|page| &page.samples).chain([&*own]);
        for (tick, sample) in all.flat_map(|samples| samples.range(first..)) {
            visitor(*tick, sample);
        }
    }
}
