//! Known answers on a manual clock, and the laws that a naive model gives.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::clock::{Clock, MILLISECOND, Micros, SECOND};
use crate::config::{Budget, Period, Policy, Rate};
use crate::fingerprint::Fingerprint;
use crate::limit::{Claim, Limiter, Outcome, Reading, Rule};

pub const START: Micros = 4_102_444_800 * SECOND;

pub fn rate(permits: u64, seconds: u64) -> Rate {
    Rate { permits, window: Duration::from_secs(seconds) }
}

pub fn sliding_window(permits: u64, seconds: u64) -> Budget {
    Budget::SlidingWindow(rate(permits, seconds))
}

pub fn rule(budget: Budget) -> Arc<Rule> {
    Rule::new("l", &budget, Policy::default())
}

fn queue(budget: Budget, max_wait_ms: u64) -> Arc<Rule> {
    Rule::new("l", &budget, Policy { max_wait: Duration::from_millis(max_wait_ms), ..Policy::default() })
}

fn bucket(rate: Rate, burst: u64) -> Budget {
    Budget::TokenBucket { rate, burst }
}

fn leaky(rate: Rate, burst: u64, warmup_seconds: u64) -> Budget {
    Budget::LeakyBucket { rate, burst, warmup: Duration::from_secs(warmup_seconds) }
}

struct Client {
    clock: Clock,
    limiter: Limiter,
    rule: Arc<Rule>,
}

impl Client {
    fn new(rule: Arc<Rule>) -> Self {
        Self::from(START, rule)
    }

    fn from(start: Micros, rule: Arc<Rule>) -> Self {
        let clock = Clock::manual(start);
        Self { limiter: Limiter::in_memory(10, clock.clone()), clock, rule }
    }

    fn after(&self, span: Micros) -> &Self {
        self.clock.advance_to(self.clock.now() + span);
        self
    }

    fn ask(&self, cost: u64) -> Result<Reading, Micros> {
        let decision =
            self.limiter.decide_in_memory(&[Claim { rule: &self.rule, client: Fingerprint::of("a"), cost }]);
        let reading = decision.readings[0];
        if decision.outcome == Outcome::Admitted { Ok(reading) } else { Err(reading.wait) }
    }

    fn remaining(&self, cost: u64) -> Result<u64, Micros> {
        self.ask(cost).map(|reading| reading.remaining)
    }

    /// The wait in milliseconds of each request that is admitted, out of `count` at once.
    fn waits(&self, count: usize) -> Vec<Micros> {
        (0..count).filter_map(|_| self.ask(1).ok()).map(|reading| reading.wait / MILLISECOND).collect()
    }
}

#[test]
fn a_bucket_answers_as_redis_cell_does() {
    let client = Client::new(rule(bucket(rate(1, 1), 5)));
    assert_eq!([(); 6].map(|()| client.remaining(1)), [Ok(4), Ok(3), Ok(2), Ok(1), Ok(0), Err(SECOND)]);
    assert_eq!(client.after(3 * SECOND).remaining(1), Ok(2));
    assert_eq!(client.after(100 * MILLISECOND).remaining(1), Ok(1));
    assert_eq!(client.after(900 * MILLISECOND).remaining(5), Err(3 * SECOND));
}

#[test]
fn a_bucket_answers_as_bucket4j_does() {
    let client = Client::new(rule(bucket(rate(1, 1), 5)));
    assert_eq!(client.remaining(5), Ok(0));
    assert_eq!(client.after(200 * MILLISECOND).remaining(1), Err(800 * MILLISECOND));
    assert_eq!(client.remaining(3), Err(2800 * MILLISECOND));
}

#[test]
fn a_log_answers_as_caddy_does() {
    let client = Client::new(rule(Budget::SlidingLog(rate(10, 60))));
    assert_eq!(client.waits(10).len(), 10);
    assert_eq!(client.remaining(1), Err(60 * SECOND));
    assert_eq!(client.after(30 * SECOND).remaining(1), Err(30 * SECOND));
}

#[test]
fn a_queue_answers_as_nginx_does() {
    assert_eq!(Client::new(queue(leaky(rate(2, 1), 1, 0), 1500)).waits(5), [0, 500, 1000, 1500]);
    assert_eq!(Client::new(queue(leaky(rate(2, 1), 3, 0), 500)).waits(5), [0, 0, 0, 500]);
    assert_eq!(Client::new(rule(bucket(rate(2, 1), 4))).waits(5), [0; 4]);
}

#[test]
fn a_queue_answers_as_sentinel_does() {
    assert_eq!(Client::new(queue(leaky(rate(10, 1), 1, 0), 500)).waits(10), [0, 100, 200, 300, 400, 500]);
}

#[test]
fn a_cold_queue_warms_up_as_guava_does() {
    let client = Client::new(queue(leaky(rate(2, 1), 1, 4), 10_000));
    for _ in 0..2 {
        let waits = [(); 8].map(|()| {
            let wait = client.ask(1).unwrap().wait;
            client.after(wait);
            wait / MILLISECOND
        });
        assert_eq!(waits, [0, 1375, 1125, 875, 625, 500, 500, 500]);
        client.after(4500 * MILLISECOND);
    }
}

#[test]
fn a_fixed_window_is_not_extended_by_later_requests() {
    let client = Client::new(rule(Budget::FixedWindow(rate(5, 60))));
    assert!((0..50).all(|_| client.after(50 * SECOND).ask(1).is_ok()));
}

#[test]
fn a_bucket_loses_no_fraction_at_any_rate() {
    for (permits, step) in [(3, 7 * MILLISECOND), (300_000, 7)] {
        let client = Client::new(rule(bucket(rate(permits, 1), 10)));
        assert_eq!(client.remaining(10), Ok(0));
        let admitted: usize = (0..100_000).map(|_| client.after(step).waits(3).len()).sum();
        assert_eq!(admitted as i64, permits as i64 * step * 100_000 / SECOND);
    }
}

#[test]
fn a_rate_of_zero_refuses_whatever_the_burst() {
    for budget in [sliding_window(0, 1), bucket(rate(0, 1), 5), Budget::Concurrency(0)] {
        assert_eq!(Client::new(rule(budget)).remaining(1), Err(SECOND));
    }
}

#[test]
fn calendar_periods_follow_the_local_date() {
    let cases = [
        (Period::Month, "UTC", "2027-01-31T12:00Z", "2027-02-01T00:00Z"),
        (Period::Month, "UTC", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        (Period::Month, "Asia/Shanghai", "2027-01-31T16:00Z", "2027-02-28T16:00Z"),
        (Period::Day, "America/New_York", "2027-03-14T05:00Z", "2027-03-15T04:00Z"),
        (Period::Day, "America/Santiago", "2026-09-05T12:00Z", "2026-09-06T04:00Z"),
        (Period::Week, "UTC", "2027-01-03T23:59Z", "2027-01-04T00:00Z"),
        (Period::Hour, "Asia/Kolkata", "2027-01-03T10:00Z", "2027-01-03T10:30Z"),
        (Period::Hour, "America/New_York", "2027-11-07T05:30Z", "2027-11-07T06:00Z"),
    ];
    for (period, zone, now, end) in cases {
        let [now, end] = [now, end].map(|text| text.parse::<jiff::Timestamp>().unwrap().as_microsecond());
        let client = Client::from(
            now,
            rule(Budget::Calendar { permits: 1, period, timezone: TimeZone::get(zone).unwrap() }),
        );
        assert_eq!(
            [client.remaining(1), client.remaining(1)],
            [Ok(0), Err(end - now)],
            "{period:?} in {zone}"
        );
        assert_eq!(client.after(end - now).remaining(1), Ok(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_calendar_follows_the_date_when_the_clock_is_set() {
    static DATE: std::sync::atomic::AtomicI64 = std::sync::atomic::AtomicI64::new(START);
    let clock = Clock::with_date(|| DATE.load(std::sync::atomic::Ordering::Relaxed));
    let daily = Budget::Calendar { permits: 1, period: Period::Day, timezone: TimeZone::UTC };
    let [calendar, window] = [daily, Budget::FixedWindow(rate(1, 86_400))].map(|budget| Client {
        limiter: Limiter::in_memory(10, clock.clone()),
        clock: clock.clone(),
        rule: rule(budget),
    });
    assert_eq!([calendar.remaining(1), window.remaining(1)], [Ok(0); 2]);
    DATE.store(START + 86_400 * SECOND, std::sync::atomic::Ordering::Relaxed);
    assert_eq!([calendar.remaining(1), window.remaining(1)], [Ok(0), Err(86_400 * SECOND)]);
}

#[test]
fn a_charge_settles_at_any_amount() {
    for budget in [sliding_window(100, 60), Budget::FixedWindow(rate(100, 60)), bucket(rate(100, 60), 100)] {
        let client = Client::new(Rule::new("l", &budget, Policy { refundable: true, ..Policy::default() }));
        for (amount, left) in [(0, Some(100)), (4, Some(96)), (10, Some(86)), (30, Some(56)), (90, None)] {
            let claim = Claim { rule: &client.rule, client: Fingerprint::of("a"), cost: 10 };
            client.limiter.decide_in_memory(&[claim]).charges.settle(|_, _| Some(amount));
            let mut look = client.limiter.decide_in_memory(&[Claim { cost: 1, ..claim }]);
            look.charges.settle(|_, _| Some(0));
            let is_admitted = look.outcome == Outcome::Admitted;
            assert_eq!(is_admitted.then(|| look.readings[0].remaining + 1), left, "{budget:?}");
        }
    }
}

#[test]
fn a_cold_bucket_refunds_whole_and_surcharges_what_is_kept() {
    let policy = Policy { refundable: true, ..Policy::default() };
    let client = Client::new(Rule::new("l", &leaky(rate(6, 60), 3, 100), policy));
    let admits = |counts| {
        let claim = Claim { rule: &client.rule, client: Fingerprint::of("a"), cost: 1 };
        let mut decision = client.limiter.decide_in_memory(&[claim]);
        decision.charges.settle(|_, cost| Some(if counts { cost } else { 0 }));
        decision.outcome == Outcome::Admitted
    };
    assert!((0..20).all(|_| admits(false)));
    assert_eq!([admits(true), admits(true)], [true, false]);
}

/// The model keeps every admission and works each verdict out from the definition.
#[test]
fn random_traffic_obeys_a_naive_model_and_every_wait_is_exact() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (rate, burst) = (rate(random.u64(3..40), random.u64(1..90)), random.u64(3..40));
        let budgets = [
            Budget::SlidingWindow(rate),
            Budget::SlidingLog(rate),
            Budget::FixedWindow(rate),
            bucket(rate, burst),
        ];
        let budget = &budgets[seed as usize % 4];
        let (client, window) = (Client::new(rule(budget.clone())), rate.window.as_micros() as Micros);
        let mut admitted: Vec<(Micros, u64)> = Vec::new();
        for _ in 0..150 {
            let cost = random.u64(1..4);
            if let Err(wait) = client.after(random.i64(0..3 * window / rate.permits as Micros)).ask(cost) {
                let lateness = if matches!(budget, Budget::SlidingWindow(_)) { window / 50 } else { 0 };
                assert!(!fits(budget, &admitted, cost, client.clock.now(), lateness), "under, seed {seed}");
                assert_eq!(client.after(wait - 1).ask(cost), Err(1), "seed {seed}");
                assert!(client.after(1).ask(cost).is_ok(), "seed {seed}");
            }
            assert!(fits(budget, &admitted, cost, client.clock.now(), 0), "over, seed {seed}");
            admitted.push((client.clock.now(), cost));
        }
    }
}

/// Whether one more request is within `budget`, if sliding permits return `lateness` late.
pub fn fits(budget: &Budget, admitted: &[(Micros, u64)], cost: u64, now: Micros, lateness: Micros) -> bool {
    let since = |start: Micros| {
        admitted.iter().rev().take_while(|(at, _)| *at >= start).map(|(_, cost)| cost).sum::<u64>()
    };
    let length = |rate: &Rate| rate.window.as_micros() as Micros;
    match budget {
        Budget::SlidingWindow(rate) | Budget::SlidingLog(rate) => {
            since(now - length(rate) - lateness + 1) + cost <= rate.permits
        }
        Budget::FixedWindow(rate) => {
            let times = admitted.iter().map(|(at, _)| *at).chain([now]);
            let opened = times.fold(0, |opened, at| if at >= opened + length(rate) { at } else { opened });
            since(opened) + cost <= rate.permits
        }
        Budget::TokenBucket { rate, burst } => {
            let mut spent = cost;
            admitted.iter().rev().all(|(at, cost)| {
                spent += cost;
                (spent as i64 - *burst as i64) * length(rate) <= (now - at) * rate.permits as i64
            })
        }
        _ => unreachable!("no model for {budget:?}"),
    }
}
