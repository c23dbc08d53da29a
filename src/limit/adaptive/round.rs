//! A sample of requests that were sent one after the other, and what became of them.
//!
//! Fast requests are answered first, so the latest answers are no fair sample of anything. The latest
//! requests are, once their answers are in. They also all ran under the same limit.

use std::collections::BTreeMap;

use crate::clock::{Micros, SECOND};

/// How long a round waits for a minority of its requests, which may be long polls.
const PATIENCE: Micros = SECOND;

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sample {
    Took(Micros),
    /// The upstream did not answer, or said that it is unavailable.
    Failed,
    /// It says nothing of the upstream, as when its client broke off the upload.
    Void,
}

#[derive(Default)]
pub(super) struct Round {
    pub number: u64,
    /// It takes this many requests, or those that come before `closes_at`.
    size: u32,
    closes_at: Micros,
    sent: u32,
    ended: u32,
    failed: u32,
    /// Answers that took clearly longer than is usual on their route.
    late: u32,
    last_sent: Micros,
    /// The longest that is usual on the routes of its requests.
    usual: f64,
    in_flight_sum: u64,
    /// The most requests that were in flight.
    pub peak: u64,
    pub routes: BTreeMap<u64, Latencies>,
}

#[derive(Default)]
pub(super) struct Latencies {
    pub count: f64,
    pub sum: f64,
    squares: f64,
}

impl Round {
    pub fn of_size(number: u64, size: u32) -> Self {
        Self { number, size, closes_at: Micros::MAX, ..Self::default() }
    }

    pub fn until(number: u64, closes_at: Micros) -> Self {
        Self { number, size: u32::MAX, closes_at, ..Self::default() }
    }

    fn has_room(&self, now: Micros) -> bool {
        self.sent < self.size && now < self.closes_at
    }

    /// Returns whether the request is one of this round's.
    pub fn send(&mut self, in_flight: u64, usual: f64, now: Micros) -> bool {
        self.peak = self.peak.max(in_flight);
        let has_room = self.has_room(now);
        if has_room {
            self.sent += 1;
            self.in_flight_sum += in_flight;
            (self.last_sent, self.usual) = (now, self.usual.max(usual));
        }
        has_room
    }

    pub fn end(&mut self, route: u64, sample: Sample, late_after: f64) {
        self.ended += 1;
        match sample {
            Sample::Took(latency) => {
                let (latencies, latency) = (self.routes.entry(route).or_default(), latency.max(1) as f64);
                self.late += u32::from(latency > late_after);
                latencies.count += 1.0;
                latencies.sum += latency;
                latencies.squares += latency * latency;
            }
            Sample::Failed => self.failed += 1,
            Sample::Void => {}
        }
    }

    pub fn is_over(&self, now: Micros) -> bool {
        let has_waited = self.ended * 2 > self.sent && now - self.last_sent > PATIENCE;
        !self.has_room(now) && (self.ended == self.sent || has_waited)
    }

    /// The slowdown so far, if hardly any request is answered though the last has had twice the usual time.
    pub fn overdue_by(&self, now: Micros) -> Option<f64> {
        let slowdown = (now - self.last_sent) as f64 / self.usual;
        (!self.has_room(now) && self.ended * 4 < self.sent && slowdown > 2.0).then_some(slowdown)
    }

    /// How many requests were in flight, on average.
    pub fn load(&self) -> f64 {
        self.in_flight_sum as f64 / f64::from(self.sent.max(1))
    }

    /// A queue delays everyone. A few slow requests raise the mean as much, but only their own latency.
    pub fn is_mostly_late(&self) -> bool {
        f64::from(self.late) * 2.0 > self.answered()
    }

    /// Chance hardly ever makes every request late.
    pub fn is_all_late(&self) -> bool {
        f64::from(self.late) == self.answered()
    }

    pub fn answered(&self) -> f64 {
        self.routes.values().map(|each| each.count).sum()
    }

    pub fn total_latency(&self) -> f64 {
        self.routes.values().map(|each| each.sum).sum()
    }

    pub fn failure_rate(&self) -> f64 {
        f64::from(self.failed) / f64::from(self.ended.max(1))
    }

    /// The standard error of the mean latency, as a part of it. Differences between routes are no error.
    pub fn noise(&self) -> f64 {
        let spread: f64 =
            self.routes.values().map(|each| each.squares - each.sum * each.sum / each.count).sum();
        spread.max(0.0).sqrt() / self.total_latency().max(1.0)
    }

    /// How many such requests it takes to get the noise down to `noise`.
    pub fn size_for(&self, noise: f64) -> f64 {
        f64::from(self.ended) * (self.noise() / noise).powi(2)
    }
}
