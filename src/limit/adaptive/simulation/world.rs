//! An upstream with a fixed number of workers and a queue, on simulated time. One heavy client sends
//! nine requests in ten, and 20 polite ones send the rest.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use fastrand::Rng;

use super::line::{CLIENTS, Line};
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::limit::adaptive::controller::Controller;
use crate::limit::adaptive::round::Sample;

pub const MIN: u64 = 2;
pub const MAX: u64 = 500;
const HEAVY: usize = 0;

pub trait Design {
    fn limit(&self) -> u64;
    fn send(&mut self, route: u64, in_flight: u64, now: Micros) -> Option<u64>;
    fn end(&mut self, round: u64, route: u64, sample: Sample, now: Micros);
}

impl Design for Controller {
    fn limit(&self) -> u64 {
        self.limit()
    }

    fn send(&mut self, route: u64, in_flight: u64, now: Micros) -> Option<u64> {
        self.send(route, in_flight, now)
    }

    fn end(&mut self, round: u64, route: u64, sample: Sample, now: Micros) {
        self.end(round, route, sample, now);
    }
}

/// Each function is of the time in seconds.
#[derive(Clone, Copy)]
pub struct World {
    pub seconds: i64,
    pub workers: fn(f64) -> usize,
    /// Requests a second.
    pub offered: fn(f64) -> f64,
    /// How many replicas get traffic.
    pub replicas: fn(f64) -> usize,
    /// A request's route, and its milliseconds of work.
    pub work: fn(f64, &mut Rng) -> (u64, f64),
    /// The upstream fails a request at once if this many are queued.
    pub backlog: usize,
    /// A request that takes longer counts as failed.
    pub timeout: Micros,
    /// How long a request may wait on its replica for a slot.
    pub max_wait: Micros,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    sent: Micros,
    replica: usize,
    client: usize,
    round: Option<u64>,
    route: u64,
    work: Micros,
}

#[derive(Default)]
pub struct Run {
    /// When each request was sent on or refused, and what became of it. `Void` is a refusal.
    requests: Vec<(Micros, Sample)>,
    /// When each of the polite clients' requests arrived, and whether it got a slot.
    polite: Vec<(Micros, bool)>,
    /// Each replica's limit at the end.
    pub limits: Vec<u64>,
}

impl World {
    pub fn run(self, seed: u64, design: fn() -> Box<dyn Design>) -> Run {
        let (mut random, mut run) = (Rng::with_seed(seed), Run::default());
        let mut replicas = Vec::from_iter((0..(self.replicas)(f64::MAX)).map(|_| design()));
        let mut lines = vec![Line::default(); replicas.len()];
        let (mut queue, mut working) = (VecDeque::new(), BinaryHeap::<Reverse<(Micros, Request)>>::new());
        let (mut until_arrival, phase) = (0.0, random.i64(0..4 * SECOND));
        for now in (0..self.seconds * SECOND).step_by(MILLISECOND as usize) {
            let (time, mut ended) = (now as f64 / SECOND as f64, Vec::new());
            while let Some(&Reverse((_, request))) = working.peek().filter(|next| next.0.0 <= now) {
                working.pop();
                let took = now - request.sent;
                ended.push((request, if took > self.timeout { Sample::Failed } else { Sample::Took(took) }));
            }
            until_arrival -= (self.offered)(time) / 1000.0;
            while until_arrival < 0.0 {
                until_arrival -= (1.0 - random.f64()).ln();
                let client = if random.u8(..10) == 0 { random.usize(1..CLIENTS) } else { HEAVY };
                lines[random.usize(..(self.replicas)(time))].join(client, now);
            }
            for (replica, (design, line)) in replicas.iter_mut().zip(&mut lines).enumerate() {
                while let Some((client, arrived)) = line.admit(design.limit()) {
                    run.polite.extend((client != HEAVY).then_some((arrived, true)));
                    let (route, millis) = (self.work)(time, &mut random);
                    let (round, work) =
                        (design.send(route, line.in_flight, now + phase), (millis * 1e3) as Micros);
                    let request = Request { sent: now, replica, client, round, route, work };
                    match queue.len() < self.backlog {
                        true => queue.push_back(request),
                        false => ended.push((request, Sample::Failed)),
                    }
                }
                while let Some((client, arrived)) = line.shed(now - self.max_wait) {
                    run.polite.extend((client != HEAVY).then_some((arrived, false)));
                    run.requests.push((now, Sample::Void));
                }
            }
            while working.len() < (self.workers)(time)
                && let Some(request) = queue.pop_front()
            {
                working.push(Reverse((now + request.work, request)));
            }
            for (Request { sent, replica, client, round, route, .. }, sample) in ended {
                lines[replica].release(client);
                round.into_iter().for_each(|round| replicas[replica].end(round, route, sample, now + phase));
                run.requests.push((sent, sample));
            }
        }
        Run { limits: replicas.iter().map(|replica| replica.limit()).collect(), ..run }
    }
}

impl Run {
    fn during(&self, seconds: Range<i64>) -> impl Iterator<Item = Sample> {
        self.requests
            .iter()
            .filter(move |(at, _)| seconds.contains(&(at / SECOND)))
            .map(|&(_, sample)| sample)
    }

    /// Answers a second, and their 99th percentile in milliseconds.
    pub fn served(&self, seconds: Range<i64>) -> (i64, i64) {
        let took = |sample| if let Sample::Took(latency) = sample { Some(latency) } else { None };
        let mut latencies = Vec::from_iter(self.during(seconds.clone()).filter_map(took));
        latencies.sort_unstable();
        let p99 = latencies.get(latencies.len() * 99 / 100).map_or(i64::MAX, |p99| p99 / MILLISECOND);
        (latencies.len() as i64 / (seconds.end - seconds.start), p99)
    }

    /// The part of the polite clients' requests that got no slot, in percent.
    pub fn polite_refused(&self, seconds: Range<i64>) -> f64 {
        let during = || self.polite.iter().filter(|(at, _)| seconds.contains(&(at / SECOND)));
        100.0 * during().filter(|(_, is_served)| !is_served).count() as f64 / during().count() as f64
    }

    /// The part of the requests that ended as `sample`, in percent.
    pub fn percent(&self, sample: Sample, seconds: Range<i64>) -> f64 {
        let matching = self.during(seconds.clone()).filter(|&each| each == sample).count();
        100.0 * matching as f64 / self.during(seconds).count() as f64
    }
}
