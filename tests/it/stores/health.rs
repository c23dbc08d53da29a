//! When Redis counts as up, and what a replica finds out about it.

use std::time::Duration;

use rustix::process::Signal;

use super::servers::Link;
use super::{admits, await_store, fallbacks, patient, replica};
use crate::limiter::Fleet;
use crate::support::eventually;
use crate::support::redis::Redis;

const LIMIT: &str = "rate: 1/hour, on_store_failure: deny";

#[tokio::test]
async fn a_distant_redis_decides_the_first_request_and_the_first_after_a_script_flush() {
    let redis = Redis::start();
    let link = Link::with_delay(&redis, Duration::from_millis(1100)).await;
    let proxy = replica(&patient(&link.url), LIMIT).await;
    assert_eq!(admits(&proxy, 1, "a").await, 1);
    redis.cli(&["script", "flush"]);
    assert_eq!(admits(&proxy, 1, "b").await, 1);
    assert!(!redis.cli(&["info", "errorstats"]).contains("NOSCRIPT"));
}

#[tokio::test]
async fn a_paused_replica_does_not_blame_redis() {
    let redis = Redis::start();
    let proxy = replica(&patient(&redis.url()), LIMIT).await;
    redis.cli(&["client", "pause", "60000", "write"]);
    let is_waiting = async || redis.cli(&["info", "clients"]).contains("blocked_clients:1");
    eventually("a call is waiting", is_waiting).await;
    proxy.signal(Signal::STOP);
    tokio::time::sleep(Duration::from_millis(2500)).await;
    proxy.signal(Signal::CONT);
    redis.cli(&["client", "unpause"]);
    assert_eq!((admits(&proxy, 2, "a").await, fallbacks(&proxy).await), (1, 0.0));
    assert!(!proxy.log().contains("unavailable"));
}

#[tokio::test]
async fn the_replicas_are_counted_as_soon_as_redis_is_up_and_through_an_outage() {
    let mut redis = Redis::start();
    let (link, nowhere) = (Link::to(&redis).await, Redis::with("requirepass unknown"));
    let _others = Fleet::at(&link.url).await;
    let ours = Fleet::at(&redis.url()).await;
    assert!(ours.replicas.iter().any(|replica| replica.replicas() == 4));
    eventually("both know it", async || ours.replicas.iter().all(|replica| replica.replicas() == 4)).await;

    link.lead_to(&nowhere);
    redis.kill();
    eventually("it is away", async || ours.replicas[0].store_up() == Some(false)).await;
    redis.restart();
    eventually("it is back", async || ours.replicas[0].store_up() == Some(true)).await;
    assert_eq!(ours.replicas[0].replicas(), 4);
}

#[tokio::test]
async fn a_server_that_forbids_any_command_of_the_limit_script_is_never_up() {
    let commands =
        ["evalsha", "time", "del", "pexpireat", "zadd", "zrem", "zcard", "zrange", "zremrangebyscore"];
    for command in commands {
        let redis = Redis::with(&format!("user default on nopass ~* +@all -{command}"));
        let proxy = replica(&patient(&redis.url()), LIMIT).await;
        let connections = || {
            let stats = redis.cli(&["info", "commandstats"]);
            stats
                .lines()
                .find_map(|line| line.strip_prefix("cmdstat_ping:calls=")?.split(',').next()?.parse().ok())
        };
        eventually("it has tried again", async || connections() >= Some(3)).await;
        let log = proxy.log();
        let counts = ["refuses a command", "Redis is up"].map(|words| log.matches(words).count());
        assert_eq!(counts, [1, 0], "{command}: {log}");
    }
}

#[tokio::test]
async fn an_evicting_policy_shows_only_with_a_memory_limit() {
    let redis = Redis::with("maxmemory-policy allkeys-lru");
    let proxy = replica(&patient(&redis.url()), LIMIT).await;
    let evicting = async || proxy.metric("tidegate_store_evicting", &[]).await;
    assert_eq!(evicting().await, 0.0);
    redis.cli(&["config", "set", "maxmemory", "100mb"]);
    eventually("it shows", async || evicting().await == 1.0 && proxy.log().contains("allkeys-lru")).await;
    redis.cli(&["config", "set", "maxmemory-policy", "noeviction"]);
    eventually("it clears", async || evicting().await == 0.0).await;
}

#[tokio::test]
async fn a_server_that_denies_info_and_config_is_used() {
    let redis = Redis::with("user default on nopass ~* +@all -info -config");
    let proxy = replica(&patient(&redis.url()), LIMIT).await;
    await_store(&proxy, true).await;
    assert_eq!(admits(&proxy, 2, "a").await, 1);
    assert_eq!(proxy.log().matches("does not tell its maxmemory-policy").count(), 1);
}

#[tokio::test]
async fn lost_data_is_logged() {
    let redis = Redis::start();
    let proxy = replica(&patient(&redis.url()), LIMIT).await;
    assert!(!proxy.log().contains("lost its data"));
    redis.cli(&["flushall"]);
    eventually("the loss is logged", async || proxy.log().contains("lost its data")).await;
}
