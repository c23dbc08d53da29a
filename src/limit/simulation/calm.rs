//! While the store answers: never over, not under, a true wait, and few trips.

use std::time::Duration;

use tokio::time::{advance, sleep};

use super::fleet::{Fleet, Request, YEARS, admitted, claim, every_algorithm, millis};
use super::store::Network;
use crate::clock::duration;
use crate::config::{Budget, OnStoreFailure, Policy};
use crate::limit::algorithm::tests::{rate, rule};

fn fleet(budget: &Budget) -> Fleet {
    Fleet::new(0, 3, budget, Policy::default())
}

#[tokio::test(start_paused = true)]
async fn the_fleet_is_never_over_whatever_happens_to_replies() {
    // Nothing is admitted without the store, so every admission is one that the fleet counted.
    let policy = Policy { on_store_failure: OnStoreFailure::Deny, ..Policy::default() };
    for seed in 0..24 {
        let mut fleet = Fleet::new(seed, 3, &every_algorithm(1200, 2)[seed as usize % 6], policy);
        fleet.server().late_one_in = if seed >= 6 { 300 } else { 0 };
        if seed >= 18 {
            let wide = crate::limit::rule::Rule::new("wide", &Budget::SlidingWindow(rate(5000, 6)), policy);
            fleet.usual.claims.push(claim(&wide, seed));
        }
        for round in 0..5 {
            let random = &mut fleet.random;
            let (steady, span, replicas) = (random.u64(100..500), random.u64(200..1500), random.usize(1..=3));
            fleet.send(steady, millis(span), replicas).await;
            if seed >= 6 && round == 2 {
                fleet.server().network = Network::LosesReplies;
                fleet.send(steady, millis(20), 3).await;
                fleet.server().network = Network::Well;
            }
            fleet.send(40_000, millis(35), 3).await;
        }
        let records = fleet.records().await;
        assert!(admitted(&records) > 1200, "seed {seed}");
        fleet.assert_never_over(&records, &format!("seed {seed}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_at_nine_tenths_of_its_rate_is_never_refused() {
    for budget in &every_algorithm(2000, 2)[..5] {
        let mut fleet = fleet(budget);
        fleet.send(900, millis(7000), 3).await;
        assert_eq!(admitted(&fleet.records().await), 6300, "{budget:?}");
        assert!(fleet.replicas.iter().all(|(limiter, _)| limiter.lost_states() == 0), "{budget:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn held_permits_are_back_within_a_second_also_after_a_pause() {
    for budget in &every_algorithm(3000, YEARS)[..4] {
        for pause in [0, 5000] {
            let mut fleet = fleet(budget);
            fleet.send(2000, millis(300), 3).await;
            assert!(fleet.server().steps < 300, "{budget:?} was not leased");
            advance(millis(pause)).await;
            sleep(millis(1000)).await;
            let stored = fleet.stored(&fleet.usual.claims[0]);
            // A bucket keeps the crumb that had drained before the refund.
            assert!(stored.held == 0 && (600..=601).contains(&stored.used(&fleet.rule())), "{stored:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_true_on_another_replica() {
    for (seed, budget) in (0..).zip(every_algorithm(50, 20).iter().cycle().take(24)) {
        let ban = Duration::from_secs([0, 0, 3, 40][seed as usize / 6]);
        let mut fleet = Fleet::new(seed, 5, budget, Policy { ban, ..Policy::default() });
        fleet.server().lag = millis(if seed % 2 == 0 { 0 } else { 100 });
        fleet.send(100, millis(900), 5).await;
        let refusal = fleet.records().await.pop().unwrap();
        assert!(!refusal.is_admitted(), "seed {seed}");
        sleep(duration(refusal.readings[0].wait)).await;
        let replica = fleet.random.usize(..5);
        assert_eq!(fleet.admits(replica, 1).await, 1, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_before_its_answer_spends_nothing() {
    for budget in &every_algorithm(20, YEARS) {
        let mut fleet = fleet(budget);
        fleet.server().lag = millis(50);
        let leaving = Request { patience: Some(millis(20)), ..fleet.usual.clone() };
        fleet.send_with(200, millis(500), |fleet| (fleet.random.usize(..3), leaving.clone())).await;
        assert_eq!(admitted(&fleet.records().await), 0);
        sleep(millis(1000)).await;
        assert!((19..=20).contains(&fleet.admits(0, 25).await), "{budget:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_budget_is_never_held() {
    let mut fleet = fleet(&every_algorithm(200, 60)[0]);
    fleet.send(2000, millis(100), 3).await;
    assert_eq!((admitted(&fleet.records().await), fleet.server().steps), (200, 200));
}

#[tokio::test(start_paused = true)]
async fn busy_keys_and_floods_seldom_reach_the_store() {
    for (permits, expected) in [(1_000_000, 10_000), (1, 1)] {
        for budget in &every_algorithm(permits, 60)[..4] {
            let mut fleet = fleet(budget);
            fleet.send(5000, millis(2000), 3).await;
            assert_eq!(admitted(&fleet.records().await), expected);
            let steps = fleet.server().steps;
            assert!(steps < 200, "{budget:?}: {steps} steps");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_distant_store_decides_every_request_also_across_shards() {
    let mut fleet = fleet(&every_algorithm(600, YEARS)[0]);
    fleet.server().lag = millis(200);
    let wide = rule(Budget::FixedWindow(rate(1_000_000, 60)));
    let mut clients = 0..;
    let stacked = |fleet: &mut Fleet| {
        let claims = vec![fleet.usual.claims[0].clone(), claim(&wide, clients.next().unwrap())];
        (fleet.random.usize(..3), Request { claims, ..Request::default() })
    };
    fleet.send_with(300, millis(6000), stacked).await;
    let records = fleet.records().await;
    assert_eq!(admitted(&records), 600);
    assert!(records.iter().all(|record| record.is_admitted() || record.readings[0].refuses()));
    assert!(!records.iter().flat_map(|record| &record.readings).any(|reading| reading.fell_back));
}

/// One replica, whose store has just answered within a millisecond.
async fn fleet_with_near_store() -> Fleet {
    let mut fleet = Fleet::new(0, 1, &Budget::SlidingLog(rate(1_000_000, 60)), Policy::default());
    fleet.server().jitter = 0;
    assert_eq!(fleet.admits(0, 1).await, 1);
    fleet
}

#[tokio::test(start_paused = true)]
async fn a_near_store_gets_one_batch_at_a_time_and_a_lone_check_holds_up_nobody() {
    for (first_batch, expected_calls) in [(10, 2), (1, 3)] {
        let mut fleet = fleet_with_near_store().await;
        fleet.server().lag = millis(3);
        fleet.server().calls = 0;
        for count in [first_batch, 1, 1] {
            (0..count).for_each(|_| fleet.start(0, fleet.usual.clone()));
            sleep(millis(1)).await;
        }
        assert_eq!(admitted(&fleet.records().await), first_batch + 2);
        assert_eq!(fleet.server().calls, expected_calls, "after a batch of {first_batch}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_near_store_that_turns_distant_at_once_decides_every_request() {
    for per_second in [100, 1000, 3000] {
        for calm_for in (100..135).step_by(7) {
            let mut fleet = fleet_with_near_store().await;
            fleet.send(per_second, millis(calm_for), 1).await;
            fleet.server().lag = millis(240);
            fleet.send(per_second, millis(300), 1).await;
            let records = fleet.records().await;
            let undecided = records.iter().find(|it| !it.is_admitted() || it.readings[0].fell_back);
            assert!(undecided.is_none(), "{per_second} a second, after {calm_for} ms: {undecided:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_roomy_concurrency_limit_uses_its_slots_again_and_frees_them_within_a_second() {
    let mut fleet = fleet(&Budget::Concurrency(400));
    fleet.add_threads();
    fleet.usual.work = millis(5);
    fleet.send(3000, millis(2000), 3).await;
    assert_eq!(admitted(&fleet.records().await), 6000);
    assert!(fleet.server().steps < 1500);
    sleep(millis(1000)).await;
    assert_eq!(fleet.stored(&fleet.usual.claims[0]).used(&fleet.rule()), 0);

    fleet.send(3000, millis(200), 3).await;
    fleet.records().await;
    fleet.usual.work = millis(5000);
    fleet.send(1000, millis(1500), 1).await;
    assert_eq!(admitted(&fleet.records().await), 400);
}

#[tokio::test(start_paused = true)]
async fn a_refund_to_a_cold_bucket_includes_the_surcharge() {
    let budget = Budget::LeakyBucket { rate: rate(100, YEARS), burst: 5, warmup: Duration::from_secs(YEARS) };
    let mut fleet = Fleet::new(0, 1, &budget, Policy { refundable: true, ..Policy::default() });
    fleet.usual.amount = Some(0);
    assert_eq!(fleet.admits(0, 20).await, 20);
    sleep(millis(100)).await;
    assert_eq!(fleet.stored(&fleet.usual.claims[0]).used(&fleet.rule()), 0);
}
