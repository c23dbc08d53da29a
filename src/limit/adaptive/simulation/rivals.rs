//! Two published designs, reduced to their control laws, for comparison.

use super::world::{Design, MAX, MIN};
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::limit::adaptive::round::Sample;

/// Netflix's Gradient2: compares each latency with a long moving average of latencies.
pub struct MovingAverage {
    limit: f64,
    average: Option<f64>,
}

impl MovingAverage {
    pub fn boxed() -> Box<dyn Design> {
        Box::new(Self { limit: 20.0, average: None })
    }
}

impl Design for MovingAverage {
    fn limit(&self) -> u64 {
        self.limit as u64
    }

    fn send(&mut self, _: u64, in_flight: u64, _: Micros) -> Option<u64> {
        Some(in_flight)
    }

    fn end(&mut self, in_flight: u64, _: u64, sample: Sample, _: Micros) {
        let Sample::Took(latency) = sample else { return };
        let (latency, average) = (latency as f64, self.average.get_or_insert(latency as f64));
        *average += (latency - *average) / 300.0;
        if *average > 2.0 * latency {
            *average *= 0.95;
        }
        if in_flight as f64 >= self.limit / 2.0 {
            let aim = self.limit * (1.5 * *average / latency).clamp(0.5, 1.0) + 4.0;
            self.limit = (0.8 * self.limit + 0.2 * aim).clamp(MIN as f64, MAX as f64);
        }
    }
}

/// Envoy's gradient controller: compares the median latency with one that it measures each minute, and
/// whenever it is stuck at the minimum, by throttling to the minimum.
#[derive(Default)]
pub struct Probing {
    limit: f64,
    /// `None` during a probe.
    unloaded: Option<f64>,
    probes: u64,
    latencies: Vec<Micros>,
    probed_at: Micros,
    stepped_at: Micros,
    steps_at_min: u32,
}

impl Probing {
    pub fn boxed() -> Box<dyn Design> {
        Box::new(Self { limit: MIN as f64, ..Self::default() })
    }

    fn take_median(&mut self, now: Micros) -> f64 {
        let mut latencies = std::mem::take(&mut self.latencies);
        latencies.sort_unstable();
        self.stepped_at = now;
        latencies[latencies.len() / 2] as f64
    }
}

impl Design for Probing {
    fn limit(&self) -> u64 {
        self.unloaded.map_or(MIN, |_| self.limit as u64)
    }

    fn send(&mut self, _: u64, _: u64, _: Micros) -> Option<u64> {
        Some(self.probes)
    }

    fn end(&mut self, probe: u64, _: u64, sample: Sample, now: Micros) {
        let (Sample::Took(latency), true) = (sample, probe == self.probes) else { return };
        self.latencies.push(latency);
        match self.unloaded {
            None if self.latencies.len() >= 50 => {
                (self.unloaded, self.probed_at) = (Some(self.take_median(now)), now);
            }
            Some(unloaded) if now - self.stepped_at >= 100 * MILLISECOND => {
                let scaled = self.limit * (1.25 * unloaded / self.take_median(now)).clamp(0.5, 2.0);
                self.limit = (scaled + scaled.sqrt()).floor().clamp(MIN as f64, MAX as f64);
                self.steps_at_min = if self.limit() == MIN { self.steps_at_min + 1 } else { 0 };
                if self.steps_at_min >= 5 || now - self.probed_at >= 60 * SECOND {
                    (self.unloaded, self.probes, self.steps_at_min) = (None, self.probes + 1, 0);
                }
            }
            _ => {}
        }
    }
}
