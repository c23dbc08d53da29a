//! One client's excess is its own, and a busy store is not an absent one.

use std::time::Duration;

use tokio::time::sleep;

use super::fleet::{Fleet, Record, Request, YEARS, admitted, claim, millis};
use super::store::{Network, TIMEOUT};
use crate::clock::micros;
use crate::config::{Budget, Policy};
use crate::limit::algorithm::Usage;
use crate::limit::algorithm::tests::{rate, sliding_window};
use crate::limit::decision::Outcome;
use crate::limit::rule::Rule;

const HOSTILE: u32 = 0;

fn split(records: Vec<Record>) -> (Vec<Record>, Vec<Record>) {
    records.into_iter().partition(|record| record.address == HOSTILE)
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_invented_keys_falls_on_its_sender() {
    let by_address =
        Rule::new("ip", &Budget::TokenBucket { rate: rate(50, 1), burst: 200 }, Policy::default());
    for (lag, is_also_limited_by_address) in [(0, false), (50, false), (200, false), (50, true)] {
        let mut fleet = Fleet::new(0, 2, &sliding_window(1, YEARS), Policy::default());
        let rule = fleet.rule();
        (0..40).for_each(|spent| {
            fleet.start(1, Request { claims: vec![claim(&rule, spent)], ..Request::default() })
        });
        assert_eq!(admitted(&fleet.records().await), 40);
        fleet.server().lag = millis(lag);

        let mut numbers = 1000..;
        let next = |_: &mut Fleet| {
            let number: u32 = numbers.next().unwrap();
            // One request in a thousand is polite, and every other one of those is a spent client's.
            let (address, key) = match number % 2000 {
                0 => (number, number / 2000 % 40),
                1000 => (number, number),
                _ => (HOSTILE, number),
            };
            let mut claims = vec![claim(&rule, key)];
            claims.extend(is_also_limited_by_address.then(|| claim(&by_address, address)));
            (0, Request { claims, address, ..Request::default() })
        };
        fleet.send_with(150_000, millis(400), next).await;
        let (hostile, polite) = split(fleet.records().await);
        for record in &polite {
            let expected = if record.address % 2000 == 0 { Outcome::Refused } else { Outcome::Admitted };
            assert_eq!(record.outcome, Some(expected), "{lag} ms away: {record:?}");
        }
        for record in hostile.iter().chain(&polite) {
            assert!(record.answered - record.asked <= micros(TIMEOUT + millis(10)), "{record:?}");
            assert!(!record.readings.iter().any(|reading| reading.fell_back), "{record:?}");
        }
        assert!(hostile.iter().any(|record| record.outcome == Some(Outcome::Busy)));

        sleep(millis(2000)).await;
        let server = fleet.server();
        let is_charged = |usage: &Usage| matches!(usage, Usage::Runs(runs) if runs.used() > 0);
        let charged = server.model.0.values().filter(|stored| is_charged(&stored.state.usage)).count();
        assert_eq!(charged as u64, 40 + admitted(&hostile) + admitted(&polite), "{lag} ms away");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_flood_asks_about_its_other_keys_only_while_there_is_room() {
    let mut fleet = Fleet::new(0, 1, &sliding_window(1, 60), Policy::default());
    fleet.server().lag = millis(50);
    assert_eq!(fleet.admits(0, 2).await, 1);
    let (by_key, mut keys) = (Rule::new("key", &sliding_window(100, 60), Policy::default()), 0..);
    let invented = |fleet: &mut Fleet| {
        let claims = vec![fleet.usual.claims[0].clone(), claim(&by_key, keys.next().unwrap())];
        (0, Request { claims, ..Request::default() })
    };
    fleet.send_with(20_000, millis(500), invented).await;
    assert!(fleet.records().await.iter().all(|record| record.outcome == Some(Outcome::Refused)));
    assert!((100..1200).contains(&fleet.server().steps));
}

fn login_limit() -> Fleet {
    let policy = Policy { refundable: true, ban: Duration::from_secs(3600), ..Policy::default() };
    Fleet::new(0, 2, &sliding_window(5, 900), policy)
}

#[tokio::test(start_paused = true)]
async fn guesses_count_however_late_the_replies_are() {
    // A store that falls behind in steps is never silent for long, so it stays up and the checks time out.
    for lags in [[200, 200, 200], [240, 240, 240], [200, 400, 600]] {
        let mut fleet = login_limit();
        let other =
            Request { claims: vec![claim(&fleet.rule(), "b")], amount: Some(0), ..Request::default() };
        for lag in lags {
            fleet.server().lag = millis(lag);
            fleet.send_with(100, millis(700), |fleet| (fleet.random.usize(..2), other.clone())).await;
        }
        let earlier = std::mem::take(&mut fleet.requests);
        fleet.send(100, millis(2000), 2).await;
        drop(earlier);
        fleet.server().lag = Duration::ZERO;
        sleep(millis(2000)).await;
        fleet.send(50, millis(1000), 2).await;
        let records = fleet.records().await;
        assert_eq!(admitted(&records), 5, "{lags:?} ms late");
        assert!(records.last().unwrap().readings[0].banned);
    }
}

#[tokio::test(start_paused = true)]
async fn successful_logins_cost_nothing_however_their_replies_fare() {
    for (lag, network) in [(600, Network::Well), (0, Network::LosesReplies), (0, Network::DelaysCalls)] {
        let mut fleet = login_limit();
        fleet.usual.amount = Some(0);
        fleet.server().set_network(network, millis(lag));
        fleet.send(30, millis(400), 2).await;
        fleet.server().set_network(Network::Well, Duration::ZERO);
        sleep(Duration::from_secs(200)).await;
        let stored = fleet.stored(&fleet.usual.claims[0]);
        assert_eq!(stored.used(&fleet.rule()), 0, "{network:?}: {stored:?}");
        fleet.records().await;
        assert_eq!(fleet.admits(0, 10).await, 10, "{network:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_leaves_seats_for_others_and_charges_nothing() {
    let policy = Policy { max_wait: Duration::from_secs(60), ..Policy::default() };
    let spaced = Budget::LeakyBucket { rate: rate(500, 1), burst: 1, warmup: Duration::ZERO };
    for budget in [Budget::Concurrency(2), spaced] {
        let mut fleet = Fleet::new(0, 1, &budget, policy);
        (fleet.usual.work, fleet.usual.patience) = (millis(5000), Some(millis(2000)));
        fleet.send(30_000, millis(500), 1).await;
        let polite = Request { claims: vec![claim(&fleet.rule(), "b")], address: 1, ..Request::default() };
        (0..10).for_each(|_| fleet.start(0, Request { work: millis(50), ..polite.clone() }));
        let (hostile, polite) = split(fleet.records().await);
        assert_eq!(admitted(&polite), 10, "{budget:?}");
        let seated = hostile.iter().filter(|record| record.outcome.is_none_or(|it| it == Outcome::Admitted));
        assert!((3000..4000).contains(&seated.count()), "{budget:?}");
        sleep(millis(6000)).await;
        assert_eq!(fleet.stored(&fleet.usual.claims[0]).used(&fleet.rule()), 0, "{budget:?}");
    }
}
