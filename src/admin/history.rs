//! The fleet's last hour of traffic, which would be costly for every replica to read all the time.
//!
//! Time is cut into ticks, and ticks into pages. Each page is a topic in Redis. A replica writes
//! only its note on the current page, and only when it has traffic. The others' notes are read when
//! someone looks, and a finished page only once. So a replica's figures stay after it has gone.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::notes;
use super::traffic::Traffic;
use crate::limit::{Limiter, StoreError};
use crate::replica::Replica;

/// A moment, in steps of [`TICK_SECONDS`] from the Unix epoch so that replicas agree. A tick's sample
/// is the traffic since the tick before.
pub type Tick = i64;
pub type Samples = BTreeMap<Tick, Traffic>;

pub const TICK_SECONDS: i64 = 2;
pub const KEPT_SECONDS: i64 = 3600;
const TICKS_PER_PAGE: Tick = 15;
/// How long after its end a page may still be written to by a replica whose clock is behind.
const SETTLING_TICKS: Tick = 5;
const PAGES_READ_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct History {
    own: RefCell<Samples>,
    /// The sum of the other replicas.
    others: RefCell<BTreeMap<i64, Page>>,
}

struct Page {
    samples: Samples,
    finished: bool,
}

pub fn current_tick() -> Tick {
    jiff::Timestamp::now().as_second() / TICK_SECONDS
}

async fn next_tick() -> Tick {
    let now = jiff::Timestamp::now().as_millisecond();
    let tick = now / (TICK_SECONDS * 1000) + 1;
    let wait = (tick * TICK_SECONDS * 1000).abs_diff(now);
    tokio::time::sleep(Duration::from_millis(wait)).await;
    tick
}

fn topic(page: i64) -> String {
    format!("traffic:{page}")
}

impl History {
    pub async fn record(&self, replica: &Replica) {
        let keep = Duration::from_secs(KEPT_SECONDS.unsigned_abs());
        let mut earlier = Traffic::default();
        loop {
            let tick = next_tick().await;
            self.forget_before(tick - KEPT_SECONDS / TICK_SECONDS);
            let so_far = Traffic::so_far(&replica.metrics);
            if so_far == earlier {
                continue;
            }
            let page = tick / TICKS_PER_PAGE;
            let note = {
                let mut own = self.own.borrow_mut();
                own.entry(tick).or_default().add(&so_far.since(&earlier));
                let on_page = own.range(page * TICKS_PER_PAGE..=tick);
                Samples::from_iter(on_page.map(|(tick, sample)| (*tick, sample.clone())))
            };
            earlier = so_far;
            // The limiter logs a failure, and the next note holds these samples too.
            let _ = notes::post(&replica.limiter, &topic(page), &note, keep).await;
        }
    }

    fn forget_before(&self, oldest: Tick) {
        let mut own = self.own.borrow_mut();
        *own = own.split_off(&oldest);
        let mut others = self.others.borrow_mut();
        *others = others.split_off(&(oldest / TICKS_PER_PAGE));
    }

    /// Brings the other replicas' pages up to date, from `first` on.
    pub async fn catch_up(&self, limiter: &Limiter, first: Tick) -> Result<(), StoreError> {
        let now = current_tick();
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
        let finished = now >= (page + 1) * TICKS_PER_PAGE + SETTLING_TICKS;
        self.others.borrow_mut().insert(page, Page { samples, finished });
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
