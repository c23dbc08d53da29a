//! A failing upstream recovers sooner when left alone, and its clients prefer a quick answer to a
//! slow error. The breaker opens on too many bad responses, and after a rest one probe decides.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::upload::Upload;
use crate::config::{CircuitBreaker, Trip};

/// The window slides by this fraction of itself.
const SLICES: usize = 10;
const WAIT_FOR_PROBE: Duration = Duration::from_secs(1);

pub struct Breaker {
    /// The upstream's, for the log.
    name: String,
    config: CircuitBreaker,
    phase: Mutex<Phase>,
}

enum Phase {
    Closed(Box<Window>),
    /// `probe` is when the latest probe left, if it is still out.
    Open {
        since: Instant,
        probe: Option<Instant>,
    },
}

struct Window {
    start: Instant,
    slices: [Slice; SLICES],
}

#[derive(Clone, Copy, Default)]
struct Slice {
    number: u128,
    all: u64,
    bad: u64,
}

/// Permission to send one request. Dropped unsettled, it counts only if it was already slow.
pub struct Pass {
    breaker: Arc<Breaker>,
    issued: Instant,
    pub is_probe: bool,
    failed: Option<bool>,
    upload: Upload,
}

impl Breaker {
    pub fn new(name: &str, config: CircuitBreaker) -> Self {
        Self { name: name.into(), config, phase: Mutex::new(Phase::closed(Instant::now())) }
    }

    pub fn is_open(&self) -> bool {
        matches!(*self.phase.lock(), Phase::Open { .. })
    }

    /// Whether it is open, and would not let a probe through either.
    pub fn refuses(&self) -> bool {
        matches!(*self.phase.lock(), Phase::Open { since, probe } if probe.unwrap_or(since).elapsed() < self.config.open_for)
    }

    /// Refuses with the time until a request may next pass.
    pub fn admit(self: &Arc<Self>) -> Result<Pass, Duration> {
        let mut phase = self.phase.lock();
        let now = Instant::now();
        let is_probe = match &mut *phase {
            Phase::Closed(_) => false,
            // A probe lasts as long as its client cares to upload, so it is not awaited for ever.
            Phase::Open { probe: Some(sent), .. } if now - *sent < self.config.open_for => {
                return Err(WAIT_FOR_PROBE);
            }
            Phase::Open { since, probe } => {
                let wait = self.config.open_for.saturating_sub(now - *since);
                if !wait.is_zero() {
                    return Err(wait);
                }
                *probe = Some(now);
                true
            }
        };
        Ok(Pass { breaker: self.clone(), issued: now, is_probe, failed: None, upload: Upload::default() })
    }

    fn trips(&self, all: u64, bad: u64) -> bool {
        all >= self.config.min_requests
            && match self.config.trip {
                Trip::ErrorCount(most) => bad > most,
                // Nothing is above a ratio of 1, so there equality is enough.
                Trip::ErrorRatio(ratio) | Trip::SlowRatio { ratio, .. } => {
                    bad == all || bad as f64 / all as f64 > ratio
                }
            }
    }
}

impl Phase {
    fn closed(start: Instant) -> Self {
        let slices = [Slice::default(); SLICES];
        Self::Closed(Box::new(Window { start, slices }))
    }
}

impl Window {
    /// Returns how many responses the window now holds, and how many of them were bad.
    fn record(&mut self, now: Instant, length: Duration, bad: bool) -> (u64, u64) {
        let number = (now - self.start).as_nanos() * SLICES as u128 / length.as_nanos().max(1);
        let slice = &mut self.slices[(number % SLICES as u128) as usize];
        if slice.number != number {
            *slice = Slice::default();
            slice.number = number;
        }
        slice.all += 1;
        slice.bad += u64::from(bad);
        self.slices
            .iter()
            .filter(|slice| slice.number + SLICES as u128 > number)
            .fold((0, 0), |sum, slice| (sum.0 + slice.all, sum.1 + slice.bad))
    }
}

impl Pass {
    /// Leaves the time that the client takes over `upload` out of the upstream's.
    pub fn allow_for(&mut self, upload: &Upload) {
        if matches!(self.breaker.config.trip, Trip::SlowRatio { .. }) {
            self.upload = upload.timed(self.issued);
        }
    }

    pub fn settle(mut self, failed: bool) {
        self.failed = Some(failed);
    }

    /// Settles as a success, but returns the pass if a failure later in the stream would count.
    pub fn settle_for_now(mut self) -> Option<Self> {
        self.failed = Some(false);
        (!matches!(self.breaker.config.trip, Trip::SlowRatio { .. })).then_some(self)
    }

    fn was_bad(&self, now: Instant) -> Option<bool> {
        let waited = self.upload.servers_turn_since(self.issued).map_or(Duration::ZERO, |since| now - since);
        match self.breaker.config.trip {
            Trip::SlowRatio { slow_after, .. } if waited > slow_after => Some(true),
            Trip::SlowRatio { .. } => self.failed.map(|failed| failed && self.is_probe),
            Trip::ErrorRatio(_) | Trip::ErrorCount(_) => self.failed,
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut phase = self.breaker.phase.lock();
        let now = Instant::now();
        let open = Phase::Open { since: now, probe: None };
        match (&mut *phase, self.was_bad(now)) {
            (Phase::Open { since, probe }, was_bad) if self.is_probe && self.issued >= *since => {
                match was_bad {
                    None => *probe = probe.filter(|&latest| latest != self.issued),
                    Some(true) => *phase = open,
                    Some(false) => {
                        tracing::info!(upstream = self.breaker.name, "circuit breaker closed");
                        *phase = Phase::closed(now);
                    }
                }
            }
            // A straggler from before the last opening says nothing about the present.
            (Phase::Closed(window), Some(bad)) if self.issued >= window.start => {
                let (all, bad) = window.record(now, self.breaker.config.window, bad);
                if self.breaker.trips(all, bad) {
                    tracing::warn!(upstream = self.breaker.name, all, bad, "circuit breaker opened");
                    *phase = open;
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::time::advance;

    const SECOND: Duration = Duration::from_secs(1);

    fn breaker(trip: Trip, min_requests: u64) -> Arc<Breaker> {
        Arc::new(Breaker::new(
            "u",
            CircuitBreaker { trip, min_requests, window: 60 * SECOND, open_for: 5 * SECOND, fallback: None },
        ))
    }

    fn opens_after(breaker: &Arc<Breaker>, times: usize, failed: bool) -> bool {
        (0..times).for_each(|_| breaker.admit().unwrap().settle(failed));
        breaker.is_open()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_ratio_opens_strictly_above_its_threshold() {
        let (ratio, slow_after) = (0.8, SECOND / 2);
        let breaker = breaker(Trip::SlowRatio { ratio, slow_after }, 5);
        opens_after(&breaker, 3, false);
        for slow in 1..=13 {
            assert!(!breaker.is_open(), "before slow call {slow}");
            let pass = breaker.admit().unwrap();
            advance(SECOND).await;
            pass.settle(false);
        }
        assert!(breaker.is_open());
    }

    #[tokio::test(start_paused = true)]
    async fn a_ratio_of_one_opens_on_equality_once_there_are_enough_requests() {
        let breaker = breaker(Trip::ErrorRatio(1.0), 4);
        assert!(!opens_after(&breaker, 3, true));
        assert!(opens_after(&breaker, 1, true));
    }

    #[tokio::test(start_paused = true)]
    async fn errors_leave_the_window() {
        let breaker = breaker(Trip::ErrorCount(2), 1);
        opens_after(&breaker, 2, true);
        advance(60 * SECOND).await;
        assert!(!opens_after(&breaker, 2, true));
        assert!(opens_after(&breaker, 1, true));
    }

    #[tokio::test(start_paused = true)]
    async fn a_probe_that_drags_on_is_overtaken_and_then_ignored() {
        let breaker = breaker(Trip::ErrorCount(0), 1);
        opens_after(&breaker, 1, true);
        advance(5 * SECOND).await;
        let dragging = breaker.admit().unwrap();
        advance(4 * SECOND).await;
        assert!(breaker.admit().is_err());
        advance(SECOND).await;
        assert!(opens_after(&breaker, 1, true));
        dragging.settle(false);
        assert!(breaker.is_open());
    }

    #[tokio::test(start_paused = true)]
    async fn one_probe_decides() {
        let breaker = breaker(Trip::ErrorCount(0), 1);
        opens_after(&breaker, 1, true);
        advance(2 * SECOND).await;
        assert_eq!(breaker.admit().err(), Some(3 * SECOND));
        advance(3 * SECOND).await;
        let abandoned = breaker.admit().unwrap();
        assert!(breaker.admit().is_err());
        drop(abandoned);
        assert!(breaker.is_open());
        assert!(opens_after(&breaker, 1, true));
        advance(5 * SECOND).await;
        assert!(!opens_after(&breaker, 1, false));
    }
}
