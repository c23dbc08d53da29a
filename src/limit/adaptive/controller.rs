//! The step that finds a concurrency limit. It is pure: the caller tells it the time.
//!
//! Past its capacity an upstream answers no more requests, only later. By Little's law, the load
//! divided by the slowdown is then the load that would leave no queue. The limit follows that load plus a
//! few requests, as in TCP Vegas. Replicas share one queue, and each keeps the same few requests in it,
//! so their limits even out, as long as their baselines agree.
//!
//! The hard part is the baseline, since under overload every latency has a queue in it, and other
//! replicas fill the room that one leaves. So replicas *drain* the queue together: at the same moments
//! by the clock, each dips under what it takes for its part of the capacity. If that was too
//! much, latency falls under the baseline, which follows. Only a replica that is at its limit drains,
//! so a healthy service is never throttled to measure it.

use super::baseline::Baseline;
use super::round::{Round, Sample};
use crate::clock::{MILLISECOND, Micros, SECOND};

/// A slowdown from which the limit is cut at once.
const CONGESTED: f64 = 1.5;
/// A request that takes this many times as long as usual is late.
const LATE: f64 = 1.4;
/// Under this slowdown, a limit that is reached grows faster and faster.
const CALM: f64 = 1.2;
/// A rise in the part of requests that fail, from which the limit is cut.
const FAILING: f64 = 0.1;
/// About how many of its requests a replica aims to have in the upstream's queue.
const QUEUED: f64 = 4.5;
/// At most this part of its load, which bounds the slowdown of a small upstream.
const MOST_QUEUED: f64 = 0.75;
/// The part of the way to that aim that one round takes a limit which is reached.
const GAIN: f64 = 0.6;
/// One cut leaves at least this part of the load.
const DEEPEST_CUT: f64 = 0.15;
/// The part of the capacity that a drain uses, with a baseline that is confirmed and with one that is not.
const DRAINED: (f64, f64) = (0.85, 0.6);
/// The least length of a drain, and the least time from one to the next with a confirmed baseline.
const DRAIN: Micros = 300 * MILLISECOND;
const DRAIN_EVERY: Micros = 4 * SECOND;
/// Rounds are sized to measure latency this precisely, within `ROUND_SIZES`.
const NOISE: f64 = 0.1;
const ROUND_SIZES: (f64, f64) = (16.0, 400.0);
/// Of a flood, only the very first requests meet no queue.
const FIRST_ROUND: u32 = 4;

#[derive(Default)]
pub struct Controller {
    min: f64,
    max: f64,
    limit: f64,
    round: Round,
    baseline: Baseline,
    /// Whether the latest drain agreed with the baseline. If not, drains are deeper and twice as frequent.
    is_confirmed: bool,
    /// The load that the latest round says would leave no queue, and that round's slowdown.
    capacity: f64,
    slowdown: f64,
    /// The load of the latest round that showed no strain.
    sound_load: f64,
    /// Rounds in a row that reached the limit and stayed calm.
    calm_rounds: u32,
    next_drain: Option<Micros>,
    /// The limit that holds during a drain.
    drain: Option<f64>,
}

impl Controller {
    /// It starts at `max`, so that nothing is refused before the upstream has shown strain.
    pub fn new(min: u64, max: u64) -> Self {
        let (min, max, round) = (min as f64, max as f64, Round::of_size(0, FIRST_ROUND));
        Self { min, max, limit: max, round, ..Self::default() }
    }

    pub fn set_bounds(&mut self, min: u64, max: u64) {
        let was_at_max = self.limit == self.max;
        (self.min, self.max) = (min as f64, max as f64);
        self.limit = if was_at_max { self.max } else { self.limit.clamp(self.min, self.max) };
    }

    pub fn limit(&self) -> u64 {
        self.drain.unwrap_or(self.limit).clamp(self.min, self.max).round() as u64
    }

    /// Notes a request that makes `in_flight` in all. If it returns a round, [`end`](Self::end) must follow.
    pub fn send(&mut self, route: u64, in_flight: u64, now: Micros) -> Option<u64> {
        let round =
            self.round.send(in_flight, self.baseline.latency(route), now).then_some(self.round.number);
        self.advance(now);
        round
    }

    pub fn end(&mut self, round: u64, route: u64, sample: Sample, now: Micros) {
        if round == self.round.number {
            self.round.end(route, sample, self.baseline.latency(route) * LATE);
        }
        self.advance(now);
    }

    fn advance(&mut self, now: Micros) {
        if self.round.is_over(now) {
            let round = std::mem::take(&mut self.round);
            self.baseline.add_new_routes(&round);
            // The first round is too small to go by, unless the second has met a queue.
            if round.number == 1 && !round.is_all_late() {
                self.baseline.learn(&round, 1.0);
            }
            let size = round.size_for(NOISE).clamp(ROUND_SIZES.0, ROUND_SIZES.1);
            self.round = Round::of_size(round.number + 1, size as u32);
            match self.drain.take() {
                Some(_) => self.end_drain(&round, now),
                None => self.step(&round, now),
            }
            self.limit = self.limit.clamp(self.min, self.max);
        }
        // A flood would build a long queue in the time that its first answers take.
        if let Some(slowdown) = self.round.overdue_by(now) {
            self.limit = self.limit.min(aim(self.round.load(), slowdown)).max(self.min);
        }
        // A drain that is long overdue is skipped, as the other replicas have ended theirs.
        if self.next_drain.take_if(|at| *at <= now).is_some_and(|at| now - at < self.drain_length()) {
            self.begin_drain(now);
        }
    }

    fn step(&mut self, round: &Round, now: Micros) {
        let (slowdown, doubt) = (self.baseline.slowdown(round), self.baseline.doubt(round));
        let new_failures = round.failure_rate() - self.baseline.failure_rate;
        let is_congested = slowdown > CONGESTED * doubt && round.is_mostly_late();
        let is_reached = round.peak >= self.limit();
        (self.capacity, self.slowdown) = (round.load() / slowdown.max(1.0), slowdown);
        if is_congested || new_failures > FAILING {
            let after_failures = round.load() * (1.0 - new_failures.min(0.5));
            let cut = if is_congested { aim(round.load(), slowdown) } else { after_failures };
            // A replica with few slots has little part in the queue, and may even gain some.
            self.limit = if is_reached { cut } else { cut.min(self.limit) };
            self.calm_rounds = 0;
            return self.plan_drain(now);
        }
        self.sound_load = round.load();
        self.baseline.failure_rate += new_failures.min(0.0) / 4.0;
        if slowdown * doubt < 1.0 {
            self.baseline.learn(round, 0.5);
        } else if !is_reached && round.load() <= self.baseline.load * CALM {
            self.baseline.learn(round, 0.2);
        }
        self.calm_rounds = if is_reached && slowdown < CALM { self.calm_rounds + 1 } else { 0 };
        // A limit that traffic does not reach has not been tried, so it stays.
        if !is_reached {
            self.next_drain = None;
            return;
        }
        let change = (aim(self.limit, slowdown) - self.limit) * GAIN;
        let haste = (0.03 * f64::from(self.calm_rounds)).min(0.5);
        let change = if self.calm_rounds > 0 { change.max(self.limit * haste) } else { change };
        self.limit += if new_failures > 0.0 { change.min(0.0) } else { change };
        self.plan_drain(now);
    }

    fn drain_length(&self) -> Micros {
        DRAIN.max(2 * self.baseline.mean as Micros)
    }

    /// Periods double, so replicas that differ on the period still meet.
    fn plan_drain(&mut self, now: Micros) {
        let periods = (10 * self.drain_length() / DRAIN_EVERY + 1).unsigned_abs().next_power_of_two();
        let period = DRAIN_EVERY * periods as Micros / if self.is_confirmed { 1 } else { 2 };
        self.next_drain.get_or_insert((now / period + 1) * period);
    }

    fn begin_drain(&mut self, now: Micros) {
        let part = if self.is_confirmed { DRAINED.0 } else { DRAINED.1 };
        self.drain = Some(self.capacity.min(self.limit) * part);
        self.round = Round::until(self.round.number + 1, now + self.drain_length());
    }

    fn end_drain(&mut self, round: &Round, now: Micros) {
        let (slowdown, doubt) = (self.baseline.slowdown(round), self.baseline.doubt(round));
        // When most requests time out, the queue may be of any length.
        if round.failure_rate() > 0.5 && round.peak as f64 > self.min {
            return;
        }
        // Latency that is high but on the move is from a queue, perhaps one that another replica built.
        if slowdown > CONGESTED * doubt && !(1.0 / CALM..CALM).contains(&(slowdown / self.slowdown)) {
            return;
        }
        self.baseline.failure_rate += (round.failure_rate() - self.baseline.failure_rate) / 2.0;
        let is_clear = slowdown * doubt < 0.9 || slowdown > CONGESTED * doubt;
        self.baseline.learn(round, if is_clear { 1.0 } else { 0.5 });
        self.is_confirmed = !is_clear && slowdown < CALM && round.answered() > 0.0;
        if is_clear && slowdown < 1.0 {
            // The baseline had a queue in it, so this round may have one too.
            (self.limit, self.capacity) = (self.limit * slowdown, round.load());
            self.begin_drain(now);
        } else if is_clear {
            // The upstream is slower at any load, so the same traffic needs more slots.
            self.limit = self.limit.max(self.sound_load * slowdown * CONGESTED);
        }
    }
}

/// The load to aim at, if `load` gives `slowdown`. The two are equal at a slowdown of `1 + queued / load`.
fn aim(load: f64, slowdown: f64) -> f64 {
    let queued = QUEUED.min(load * MOST_QUEUED);
    ((load + queued) / slowdown).max(load * DEEPEST_CUT)
}
