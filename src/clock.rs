//! Time as the limiter counts it: whole microseconds since the Unix epoch.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// A moment since the Unix epoch, or a span, in microseconds.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;

/// A source of time that never steps back. Clones share it.
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    Running { origin: Micros, started: Instant, date: Option<fn() -> Micros> },
    Manual(Arc<AtomicI64>),
}

impl Clock {
    /// Starts at the wall clock's time and then ignores its steps, except in [`date`](Self::date).
    pub fn system() -> Self {
        Self::with_date(|| jiff::Timestamp::now().as_microsecond())
    }

    /// The same, with another wall clock.
    pub fn with_date(date: fn() -> Micros) -> Self {
        Self(Source::Running { origin: date(), started: Instant::now(), date: Some(date) })
    }

    /// Runs from `origin` at tokio's pace, so it stands still when tokio's time is paused.
    pub fn starting_at(origin: Micros) -> Self {
        Self(Source::Running { origin, started: Instant::now(), date: None })
    }

    /// Stands at `now` until [`advance_to`](Self::advance_to) moves it.
    pub fn manual(now: Micros) -> Self {
        Self(Source::Manual(Arc::new(AtomicI64::new(now))))
    }

    /// Moves a manual clock forward. An earlier time, or a running clock, changes nothing.
    pub fn advance_to(&self, moment: Micros) {
        if let Source::Manual(now) = &self.0 {
            now.fetch_max(moment, Ordering::Relaxed);
        }
    }

    pub fn now(&self) -> Micros {
        self.read(Instant::now)
    }

    /// What it read at `moment`, which is just past.
    pub fn at(&self, moment: Instant) -> Micros {
        self.read(|| moment)
    }

    /// The wall clock's time when this clock reads `now`. The two part when the machine sleeps or its
    /// clock is set, and a calendar has to follow the date.
    pub fn date(&self, now: Micros) -> Micros {
        match self.0 {
            Source::Running { date: Some(date), .. } => date(),
            _ => now,
        }
    }

    fn read(&self, moment: impl FnOnce() -> Instant) -> Micros {
        match &self.0 {
            Source::Running { origin, started, .. } => origin + micros(moment() - *started),
            Source::Manual(now) => now.load(Ordering::Relaxed),
        }
    }
}

pub fn micros(span: Duration) -> Micros {
    let seconds = Micros::try_from(span.as_secs()).unwrap_or(Micros::MAX);
    seconds.saturating_mul(SECOND).saturating_add(span.subsec_micros().into())
}

/// A negative span is zero.
pub fn duration(span: Micros) -> Duration {
    Duration::from_micros(span.try_into().unwrap_or(0))
}
