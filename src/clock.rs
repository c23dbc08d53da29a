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
    Running { origin: Micros, started: Instant },
    Manual(Arc<AtomicI64>),
}

impl Clock {
    /// Starts at the wall clock's time and then ignores its steps.
    pub fn system() -> Self {
        Self::starting_at(jiff::Timestamp::now().as_microsecond())
    }

    /// Runs from `origin` at tokio's pace, so it stands still when tokio's time is paused.
    pub fn starting_at(origin: Micros) -> Self {
        Self(Source::Running { origin, started: Instant::now() })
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

    fn read(&self, moment: impl FnOnce() -> Instant) -> Micros {
        match &self.0 {
            Source::Running { origin, started } => origin + micros(moment() - *started),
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
