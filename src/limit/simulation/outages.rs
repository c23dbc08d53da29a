//! While the store is away: not an outage, and not an amnesty.

use std::time::Duration;

use tokio::time::sleep;

use super::fleet::{Fleet, YEARS, admitted, every_algorithm, millis};
use super::store::Network;
use crate::config::{Budget, Policy};
use crate::limit::algorithm::tests::{rate, sliding_window};

#[tokio::test(start_paused = true)]
async fn a_client_spread_over_the_fleet_gets_about_what_it_had_left() {
    for budget in &every_algorithm(1000, YEARS) {
        for replicas in [1, 4, 20] {
            let mut fleet = Fleet::new(0, replicas, budget, Policy::default());
            for request in 0..600 {
                assert_eq!(fleet.admits(request % replicas, 1).await, 1);
            }
            sleep(millis(1000)).await;
            fleet.server().network = Network::Down;
            fleet.send(10_000, millis(300), replicas).await;
            let more = admitted(&fleet.records().await);
            assert!((360..=440).contains(&more), "{budget:?} on {replicas}: {more}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_keeps_its_pace_is_not_refused() {
    for (permits, per_second) in [(40, 16), (2000, 800)] {
        for budget in &every_algorithm(permits, 2)[..5] {
            for network in [Network::Down, Network::LosesReplies] {
                let mut fleet = Fleet::new(0, 8, budget, Policy::default());
                fleet.send(per_second, millis(6000), 1).await;
                fleet.server().network = network;
                fleet.send(per_second, millis(6000), 1).await;
                fleet.server().network = Network::Well;
                fleet.send(per_second, millis(3000), 1).await;
                let records = fleet.records().await;
                let refused = Vec::from_iter(records.iter().filter(|record| !record.is_admitted()));
                assert!(
                    refused.is_empty(),
                    "{budget:?}, {network:?}: {} like {:?}",
                    refused.len(),
                    refused[0]
                );
            }
        }
    }
}

/// Each replica in turn is led to believe that it serves much of the client.
#[tokio::test(start_paused = true)]
async fn no_client_gets_three_times_its_limit_from_any_fleet() {
    for (seed, budget) in (0..).zip(every_algorithm(200, 20)[..5].iter().cycle().take(60)) {
        let replicas = [2, 9, 50][seed as usize % 3];
        let mut fleet = Fleet::new(seed, replicas, budget, Policy::default());
        for replica in 0..replicas {
            let (count, gap) = match seed / 15 {
                0 => (1, 0),
                1 => (1 << replica.min(5), 0),
                2 => (fleet.random.u64(1..200), fleet.random.u64(..100)),
                _ => (8, 8000 >> replica.min(12)),
            };
            for _ in 0..count {
                fleet.admits(replica, 1).await;
                sleep(millis(gap)).await;
            }
        }
        fleet.server().network = Network::Down;
        // What is left at once, and then, in the third window, what a whole one gives.
        for _ in 0..2 {
            fleet.send(20_000, millis(150), replicas).await;
            let more = admitted(&fleet.records().await);
            assert!(more < 3 * 200, "seed {seed}, {budget:?} on {replicas}: {more}");
            sleep(Duration::from_secs(45)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_refill_a_bucket() {
    for replicas in [1, 4] {
        let budget = Budget::TokenBucket { rate: rate(10, 1), burst: 100 };
        let mut fleet = Fleet::new(0, replicas, &budget, Policy::default());
        for (network, span) in [(Network::Well, 1000), (Network::Down, 10_000), (Network::Well, 1000)] {
            fleet.server().network = network;
            fleet.send(200, millis(span), replicas).await;
        }
        let total = admitted(&fleet.records().await);
        assert!((212..=225).contains(&total), "{total} on {replicas}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_is_spaced_across_the_fleet_in_an_outage_too() {
    let budget = Budget::LeakyBucket { rate: rate(20, 1), burst: 1, warmup: Duration::ZERO };
    let mut fleet = Fleet::new(0, 5, &budget, Policy { max_wait: millis(500), ..Policy::default() });
    fleet.server().network = Network::Down;
    fleet.send(500, millis(10_000), 5).await;
    assert!((190..=225).contains(&admitted(&fleet.records().await)));
}

#[tokio::test(start_paused = true)]
async fn a_ban_from_an_outage_reaches_the_fleet_but_a_spent_share_earns_none() {
    let policy = Policy { ban: Duration::from_secs(3600), ..Policy::default() };
    for (replicas, in_outage, afterwards) in [(1, 6, 0), (3, 2, 6)] {
        let mut fleet = Fleet::new(0, replicas, &Budget::FixedWindow(rate(6, 1)), policy);
        fleet.server().network = Network::Down;
        assert_eq!(fleet.admits(0, 10).await, in_outage);
        sleep(millis(5000)).await;
        fleet.server().network = Network::Well;
        sleep(millis(1000)).await;
        assert_eq!(fleet.admits(replicas - 1, 6).await, afterwards);
    }
}

#[tokio::test(start_paused = true)]
async fn a_share_of_less_than_one_request_still_admits_one() {
    let mut fleet = Fleet::new(0, 50, &sliding_window(5, 900), Policy::default());
    assert_eq!(fleet.admits(0, 2).await, 2);
    fleet.server().network = Network::Down;
    assert_eq!([fleet.admits(0, 9).await, fleet.admits(1, 9).await], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn slots_are_shared_out_and_a_busy_replica_keeps_its_own() {
    let mut fleet = Fleet::new(0, 4, &Budget::Concurrency(20), Policy::default());
    fleet.usual.work = millis(5000);
    fleet.send(1000, millis(4), 1).await;
    sleep(millis(100)).await;
    fleet.server().network = Network::Down;
    fleet.send(1000, millis(200), 4).await;
    assert_eq!(admitted(&fleet.records().await), 8 + 3 * 5);
}
