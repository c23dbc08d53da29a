//! Limits on what requests use: reservations that settle late, and bytes that are charged as they pass.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::fleet::{Fleet, Record, Request, YEARS, every_algorithm, millis};
use super::store::Network;
use crate::clock::{SECOND, micros};
use crate::config::{Budget, Charging, OnStoreFailure, Policy};
use crate::limit::algorithm::tests::rate;
use crate::limit::flow::Flow;
use crate::limit::rule::OwnedClaim;

const HOUR: Duration = Duration::from_secs(3600);

fn measurable(permits: u64, seconds: u64) -> impl Iterator<Item = Budget> {
    every_algorithm(permits, seconds).into_iter().filter(|budget| budget.check_measurable().is_ok())
}

fn reserving(replicas: usize, budget: &Budget) -> Fleet {
    Fleet::new(0, replicas, budget, Policy { charging: Charging::Reserved, ..Policy::default() })
}

fn flowing(replicas: usize, budget: &Budget, on_store_failure: OnStoreFailure) -> Fleet {
    Fleet::new(
        0,
        replicas,
        budget,
        Policy { charging: Charging::AsUsed, on_store_failure, ..Policy::default() },
    )
}

impl Fleet {
    fn stream(&self, reserved: u64, amount: Option<u64>, work: Duration) -> Request {
        let claims = vec![OwnedClaim { cost: reserved, ..self.usual.claims[0].clone() }];
        Request { claims, amount, work, ..Request::default() }
    }

    async fn run(&mut self, replica: usize, reserved: u64, amount: Option<u64>, work: Duration) -> Record {
        self.start(replica, self.stream(reserved, amount, work));
        let record = self.records().await.remove(0);
        sleep(millis(300)).await;
        record
    }

    fn used(&self) -> u64 {
        self.stored(&self.usual.claims[0]).used(&self.rule())
    }

    fn flow(&self, replica: usize) -> Flow {
        self.replicas[replica].0.flow(self.usual.claims[0].borrow())
    }

    /// How many seconds each of `streams` takes to move `bytes`, on the replicas in turn.
    async fn download(&self, streams: usize, bytes: u64) -> Vec<f64> {
        let (mut downloads, started) = (JoinSet::new(), Instant::now());
        for flow in (0..streams).map(|stream| self.flow(stream % self.replicas.len())) {
            downloads.spawn(async move {
                let mut left = bytes;
                while left > 0 {
                    left -= flow.clone().take(left.min(65_536)).await;
                }
                started.elapsed().as_secs_f64()
            });
        }
        downloads.join_all().await
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_are_offered_ten_times_the_limit_use_about_the_limit() {
    for budget in measurable(10_000, 10).take(4) {
        // A bucket keeps its rate even if each stream outlasts its refill.
        for work in [500, 15_000].into_iter().take(if budget.is_bucket() { 2 } else { 1 }) {
            let mut fleet = reserving(3, &budget);
            let next = |fleet: &mut Fleet| {
                let amount = fleet.random.u64(300..=500);
                (fleet.random.usize(..3), fleet.stream(500, Some(amount), millis(work)))
            };
            fleet.send_with(25, Duration::from_secs(200), next).await;
            let records = fleet.records().await;
            let used: u64 = records.iter().filter(|it| it.is_admitted()).flat_map(|it| it.amount).sum();
            let limit = if budget.is_bucket() { 210_000 } else { 200_000 };
            assert!((limit * 9 / 10..=limit).contains(&used), "{budget:?}, {work} ms: {used}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_debt_is_waited_out_and_no_figure_shuts_a_client_out_for_ever() {
    for (amount, bucket_wait) in [(90, 31), (u64::MAX, 5941)] {
        for budget in measurable(60, 60).take(4) {
            let mut fleet = reserving(2, &budget);
            fleet.run(0, 1, Some(amount), Duration::ZERO).await;
            let wait = fleet.run(1, 1, Some(1), Duration::ZERO).await.readings[0].retry_after_seconds();
            let expected = if budget.is_bucket() { bucket_wait } else { 60 };
            assert!(wait.abs_diff(expected) <= 1, "{budget:?}: {wait}");
            sleep(Duration::from_secs(wait)).await;
            assert!(fleet.run(1, 1, Some(1), Duration::ZERO).await.is_admitted(), "{budget:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_window_gets_no_refund_from_the_last_but_takes_its_excess() {
    for budget in measurable(1000, 10).take(2) {
        for (amount, expected) in [(0, 300), (550, 350)] {
            let mut fleet = reserving(2, &budget);
            fleet.start(0, fleet.stream(500, Some(amount), millis(12_000)));
            sleep(millis(11_000)).await;
            fleet.start(1, fleet.stream(300, None, Duration::ZERO));
            sleep(millis(2000)).await;
            assert_eq!(fleet.used(), expected, "{budget:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_settles_however_long_it_takes_and_one_that_is_dropped_stands() {
    for budget in measurable(1000, YEARS) {
        let mut fleet = reserving(1, &budget);
        fleet.run(0, 900, Some(40), HOUR / 3).await;
        assert_eq!(fleet.used(), 40, "{budget:?}");
        fleet.run(0, 900, None, millis(10)).await;
        assert_eq!(fleet.used(), 940, "{budget:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_crashed_replicas_reservation_stands_and_earns_no_ban_while_it_might_come_back() {
    for budget in measurable(1000, YEARS) {
        let mut fleet = Fleet::new(
            0,
            2,
            &budget,
            Policy { charging: Charging::Reserved, ban: HOUR, ..Policy::default() },
        );
        let lost = fleet.stream(900, None, Duration::ZERO);
        std::mem::forget(fleet.replicas[0].0.acquire(&[lost.claims[0].borrow()]).await);
        sleep(HOUR / 6).await;
        let refusal = fleet.run(1, 200, None, Duration::ZERO).await.readings[0];
        assert_eq!((refusal.refuses(), refusal.wait, refusal.banned), (true, SECOND, false), "{budget:?}");
        sleep(HOUR / 6).await;
        let refusal = fleet.run(1, 200, None, Duration::ZERO).await.readings[0];
        assert!(refusal.banned && refusal.wait >= micros(HOUR) && fleet.used() == 900, "{budget:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_settles_during_or_after_an_outage_reaches_the_store_unweighted() {
    for budget in measurable(9000, YEARS) {
        let mut fleet = reserving(3, &budget);
        fleet.start(0, fleet.stream(900, Some(1), millis(1000)));
        sleep(millis(100)).await;
        fleet.server().network = Network::Down;
        sleep(millis(400)).await;
        fleet.start(1, fleet.stream(900, Some(20), millis(100)));
        fleet.start(1, fleet.stream(100, Some(300), millis(100)));
        fleet.start(2, fleet.stream(900, Some(600), millis(5000)));
        sleep(millis(2000)).await;
        fleet.server().network = Network::Well;
        assert!(fleet.records().await.iter().all(Record::is_admitted), "{budget:?}");
        sleep(millis(1000)).await;
        assert_eq!(fleet.used(), 921, "{budget:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_byte_rate_holds_across_the_fleet_for_a_few_steps_a_second() {
    for per_second in [100_000, 100_000_000] {
        for (burst, replicas, streams, lag) in
            [(per_second, 1, 1, 0), (per_second, 3, 12, 0), (1, 3, 3, 0), (1, 1, 4, 150)]
        {
            let fleet = flowing(
                replicas,
                &Budget::TokenBucket { rate: rate(per_second, 1), burst },
                OnStoreFailure::Share,
            );
            fleet.server().lag = millis(lag);
            let times = fleet.download(streams, (24 * per_second + burst) / streams as u64).await;
            let (context, last) = (format!("{per_second}/s, burst {burst}: {times:?}"), times[streams - 1]);
            assert!((23.0..25.0).contains(&last) && times[0] > last * 0.7, "{context}");
            assert!(fleet.server().steps < 24 * 30, "{context}: {} steps", fleet.server().steps);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_byte_rate_refuses_nothing_and_is_shared_out_in_an_outage() {
    let budget = Budget::TokenBucket { rate: rate(1_000_000, 1), burst: 1_000_000 };
    for (policy, seconds) in
        [(OnStoreFailure::Share, 29.0), (OnStoreFailure::Local, 9.0), (OnStoreFailure::Allow, 0.0)]
    {
        let mut fleet = flowing(3, &budget, policy);
        fleet.flow(0).add(5_000_000);
        assert_eq!(fleet.admits(1, 5).await, 5);
        sleep(millis(10_000)).await;
        fleet.server().network = Network::Down;
        sleep(millis(1000)).await;
        let times = fleet.download(3, 10_000_000).await;
        assert!((times[2] - seconds).abs() < 0.5, "{policy:?}: {times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_byte_quota_is_exact_and_its_lease_admits_nothing_once_it_is_spent() {
    for budget in measurable(1_000_000, YEARS).filter(|budget| !budget.is_bucket()) {
        let mut fleet = flowing(2, &budget, OnStoreFailure::Share);
        for _ in 0..2000 {
            assert_eq!(fleet.admits(0, 1).await, 1);
            fleet.flow(0).add(99);
            sleep(millis(1)).await;
        }
        assert!(fleet.server().steps < 200, "{budget:?}: {} steps", fleet.server().steps);
        fleet.flow(0).add(900_000);
        assert_eq!((fleet.admits(0, 1).await, fleet.admits(1, 1).await), (0, 0), "{budget:?}");
        sleep(millis(1500)).await;
        assert_eq!(fleet.used(), 1_100_000, "{budget:?}");
    }
}
