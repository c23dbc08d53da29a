//! What is counted while Redis is away, and what it is told afterwards.

use rustix::process::Signal;
use tidegate::clock::Clock;
use tidegate::config::{self, Budget, OnStoreFailure, Policy};
use tidegate::limit::{Adjustment, Limiter, Outcome, Rule};

use super::servers::Link;
use super::{admits, await_store, fallbacks, patient, replica, status};
use crate::limiter::{Fleet, claim, hourly, rule};
use crate::support::redis::Redis;
use crate::support::{Echo, Proxy, eventually};

const ALGORITHMS: [&str; 4] = ["sliding_window", "sliding_log", "fixed_window", "token_bucket"];

async fn keys_stored(redis: &Redis) {
    eventually("the outage is reported", async || !redis.cli(&["keys", "*:limit:*"]).is_empty()).await;
}

#[tokio::test]
async fn each_policy_applies_when_redis_is_absent_at_the_start() {
    let mut redis = Redis::start();
    redis.kill();
    for (policy, expected) in [("local", [200, 200, 429]), ("allow", [200; 3]), ("deny", [503; 3])] {
        let proxy = replica(&redis.url(), &format!("rate: 2/hour, on_store_failure: {policy}")).await;
        assert_eq!(proxy.statuses(3, "/").await, expected);
        assert_eq!(fallbacks(&proxy).await, 3.0);
    }
}

#[tokio::test]
async fn use_in_an_outage_is_charged_once_afterwards() {
    for algorithm in ALGORITHMS {
        let mut redis = Redis::start();
        redis.kill();
        let (url, limit) = (patient(&redis.url()), format!("rate: 10/day, algorithm: {algorithm}"));
        let first = replica(&url, &limit).await;
        assert_eq!(admits(&first, 6, "a").await, 6);
        redis.restart();
        keys_stored(&redis).await;
        let second = replica(&url, &limit).await;
        await_store(&second, true).await;
        assert_eq!(admits(&second, 3, "a").await + admits(&first, 9, "a").await, 4, "{algorithm}");
    }
}

#[tokio::test]
async fn a_flapping_redis_refills_nobody() {
    let redis = Redis::start();
    let proxy = replica(&patient(&redis.url()), "rate: 10/hour").await;
    let mut admitted = 0;
    for memory in ["0", "1", "0", "1", "0", "1", "0"] {
        redis.cli(&["config", "set", "maxmemory", memory]);
        await_store(&proxy, memory == "0").await;
        admitted += admits(&proxy, 3, "a").await;
    }
    assert_eq!(admitted, 10);
}

#[tokio::test]
async fn a_redis_that_keeps_coming_back_empty_refills_no_spent_client() {
    for algorithm in ALGORITHMS {
        let mut redis = Redis::start();
        let proxy = replica(&patient(&redis.url()), &format!("rate: 5/day, algorithm: {algorithm}")).await;
        for expected in [5, 0, 0] {
            await_store(&proxy, true).await;
            assert_eq!(admits(&proxy, 5, "a").await, expected, "{algorithm}");
            redis.kill();
            await_store(&proxy, false).await;
            redis.restart();
        }
    }
}

#[tokio::test]
async fn a_reconnect_does_not_undo_a_reset() {
    let redis = Redis::start();
    let (fleet, rule) = (Fleet::at(&redis.url()).await, rule("l", Budget::FixedWindow(hourly(1))));
    let (claims, [first, second]) = ([claim(&rule, "a")], [0, 1].map(|index| &fleet.replicas[index]));
    assert_eq!(first.acquire(&claims).await.outcome, Outcome::Admitted);
    second.adjust(&rule, claims[0].client, Adjustment::Reset).await.unwrap();
    for (memory, is_up) in [("1", false), ("0", true)] {
        redis.cli(&["config", "set", "maxmemory", memory]);
        eventually("the replica notices", async || first.store_up() == Some(is_up)).await;
    }
    assert_eq!(first.acquire(&claims).await.outcome, Outcome::Admitted);
}

#[tokio::test]
async fn a_spoilt_board_is_replaced() {
    let redis = Redis::start();
    let fleet = Fleet::at(&redis.url()).await;
    redis.cli(&["set", "tidegate:v1:board:{u0}:b:until", "junk"]);
    fleet.replicas[0].post("b", Vec::new(), crate::limiter::HOUR).await.unwrap();
    assert_eq!(fleet.replicas[1].read("b").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_script_whose_reply_is_lost_is_not_sent_again() {
    let redis = Redis::start();
    let link = Link::to(&redis).await;
    let proxy = replica(&patient(&link.url), "rate: 10/hour").await;
    await_store(&proxy, true).await;
    assert_eq!(admits(&proxy, 1, "a").await, 1);
    link.swallow_replies(true);
    assert_eq!(admits(&proxy, 3, "a").await, 3);
    link.swallow_replies(false);
    await_store(&proxy, true).await;
    assert_eq!(admits(&proxy, 10, "a").await, 6);
}

#[tokio::test]
async fn share_divides_what_is_left_among_the_replicas() {
    let mut redis = Redis::start();
    let config = config::Redis::at(redis.url());
    let start = |_| Limiter::with_redis(&config, 10, Clock::system()).unwrap();
    let replicas = [0, 1, 2].map(start);
    eventually("all three are counted", async || replicas.iter().all(|replica| replica.replicas() == 3))
        .await;
    redis.kill();
    let policy = Policy { on_store_failure: OnStoreFailure::Share, ..Default::default() };
    let rule = Rule::new("l", &Budget::SlidingWindow(hourly(30)), policy);
    for replica in replicas {
        assert_eq!(Fleet::of(vec![replica]).admits(20, &[claim(&rule, "a")]).await, 10);
    }
}

#[tokio::test]
async fn a_spoilt_log_is_put_back() {
    let redis = Redis::start();
    let proxy = replica(&patient(&redis.url()), "rate: 3/hour, algorithm: sliding_log").await;
    await_store(&proxy, true).await;
    assert_eq!(admits(&proxy, 1, "a").await, 1);
    redis.cli(&["set", &redis.cli(&["keys", "*:set"]), "junk"]);
    assert_eq!((admits(&proxy, 5, "a").await, fallbacks(&proxy).await), (2, 0.0));
}

#[tokio::test]
async fn slots_outlast_their_life_in_redis_and_a_killed_replica_loses_them() {
    let (redis, echo) = (Redis::start(), Echo::start().await);
    let yaml = format!(
        "redis: {}\nlimits: {{l: {{concurrency: 1}}}}\nroutes: [{{path: /, upstream: '{}', limits: [l]}}]",
        patient(&redis.url()),
        echo.url
    );
    let (first, second) = (Proxy::start(&yaml).await, Proxy::start(&yaml).await);
    await_store(&first, true).await;
    await_store(&second, true).await;
    let _in_flight = first.get("/?hold_body").stream().await;
    let ends = || redis.cli(&["zrange", &redis.cli(&["keys", "*:set"]), "0", "0", "withscores"]);
    let before = ends();
    eventually("the slot is renewed", async || ends() != before).await;
    assert_eq!(status(&second, "a").await, 429);
    first.signal(Signal::KILL);
    eventually("the slot lapses", async || status(&second, "a").await == 200).await;
}

#[tokio::test]
async fn shutting_down_returns_what_was_leased() {
    let redis = Redis::start();
    let (fleet, rule) = (Fleet::at(&redis.url()).await, rule("l", Budget::FixedWindow(hourly(5000))));
    let [first, second] = [0, 1].map(|index| Fleet::of(vec![fleet.replicas[index].clone()]));
    for _ in 0..200 {
        assert_eq!(first.admits(1, &[claim(&rule, "a")]).await, 1);
    }
    first.replicas[0].shutdown().await;
    assert_eq!(second.acquire(&[claim(&rule, "a")]).await.readings[0].remaining, 4799);
}
