//! Why the limiter supervises plain fred clients itself. If one of these starts to fail, fred has
//! changed, and some of that supervision may no longer be needed.

use std::time::Duration;

use fred::prelude::*;
use fred::types::config::UnresponsiveConfig;
use fred::types::{ClusterHash, CustomCommand};
use rustix::process::Signal;
use tokio::time::timeout;

use super::servers::{Cluster, Link, primary, replica_of};
use crate::support::eventually;
use crate::support::redis::Redis;

const MOMENT: Duration = Duration::from_millis(300);

async fn connect(url: &str, settings: ConnectionConfig, reconnects: bool) -> Client {
    let policy = reconnects.then(|| ReconnectPolicy::new_constant(0, 10));
    let client = Client::new(Config::from_url(url).unwrap(), None, Some(settings), policy);
    client.init().await.unwrap();
    client
}

async fn increment(client: &Client, key: &str) -> Result<u64, Error> {
    client.custom(CustomCommand::new_static("INCR", ClusterHash::FirstKey, false), vec![key]).await
}

#[test]
fn the_defaults_neither_time_out_nor_bound_the_queue() {
    let settings = ConnectionConfig::default();
    assert_eq!(
        (settings.max_command_attempts, settings.max_command_buffer_len, settings.tcp.nodelay),
        (3, 0, None)
    );
    assert_eq!(PerformanceConfig::default().default_command_timeout, Duration::ZERO);
    assert!(Builder::default_centralized().get_policy().is_none());
}

#[tokio::test]
async fn a_command_whose_reply_is_lost_runs_twice() {
    let redis = Redis::start();
    let link = Link::to(&redis).await;
    let client = connect(&link.url, ConnectionConfig::default(), true).await;
    link.swallow_replies(true);
    let cut = async {
        eventually("it ran", async || redis.cli(&["get", "n"]) == "1").await;
        link.swallow_replies(false);
        redis.cli(&["client", "kill", "type", "normal"]);
    };
    assert_eq!(tokio::join!(increment(&client, "n"), cut).0.unwrap(), 2);
}

#[tokio::test]
async fn a_command_that_was_given_up_on_still_runs() {
    let mut redis = Redis::start();
    let client = connect(&redis.url(), ConnectionConfig::default(), true).await;
    redis.kill();
    assert!(timeout(MOMENT, increment(&client, "n")).await.is_err());
    redis.restart();
    eventually("it runs late", async || redis.cli(&["get", "n"]) == "1").await;
}

#[tokio::test]
async fn steady_traffic_hides_a_dead_connection() {
    let redis = Redis::start();
    let unresponsive = UnresponsiveConfig { max_timeout: Some(Duration::from_secs(1)), interval: MOMENT / 3 };
    let settings = ConnectionConfig { unresponsive, ..Default::default() };
    let client = Client::new(Config::from_url(&redis.url()).unwrap(), None, Some(settings), None);
    let connection = client.init().await.unwrap();
    redis.signal(Signal::STOP);
    for _ in 0..60 {
        assert!(timeout(MOMENT / 10, increment(&client, "n")).await.is_err());
    }
    assert!(!connection.is_finished());
    eventually("fred gives up once the traffic stops", async || connection.is_finished()).await;
}

#[tokio::test]
async fn a_demoted_primary_is_not_left() {
    let old = primary();
    let (new, link) = (replica_of(&old).await, Link::to(&old).await);
    let client = connect(&link.url, ConnectionConfig::default(), true).await;
    new.cli(&["replicaof", "no", "one"]);
    old.cli(&["replicaof", "127.0.0.1", &new.port.to_string()]);
    link.lead_to(&new);
    for _ in 0..5 {
        assert!(increment(&client, "n").await.unwrap_err().details().starts_with("READONLY"));
    }
}

#[tokio::test]
async fn one_attempt_cannot_follow_a_moved_slot() {
    let cluster = Cluster::start().await;
    let client =
        connect(&cluster.url, ConnectionConfig { max_command_attempts: 1, ..Default::default() }, true).await;
    let owner = cluster.shards[1].cli(&["cluster", "myid"]);
    for shard in cluster.shards.iter().rev() {
        shard.cli(&["cluster", "setslot", "511", "node", &owner]);
    }
    assert_eq!(increment(&client, "{u0}").await.unwrap_err().details(), "Too many failed write attempts.");
}

#[tokio::test]
async fn a_dead_shard_stalls_the_others() {
    let mut cluster = Cluster::start().await;
    let client = connect(&cluster.url, ConnectionConfig::default(), true).await;
    increment(&client, "{u0}").await.unwrap();
    cluster.shards[2].kill();
    eventually("a healthy shard's key stalls", async || {
        timeout(MOMENT * 3, increment(&client, "{u0}")).await.is_err()
    })
    .await;
}

#[tokio::test]
async fn a_full_queue_does_not_block_the_reconnect_of_one_server() {
    let mut redis = Redis::start();
    let client =
        connect(&redis.url(), ConnectionConfig { max_command_buffer_len: 2, ..Default::default() }, true)
            .await;
    redis.kill();
    let overflow =
        futures_util::future::join_all((0..8).map(|_| timeout(MOMENT, increment(&client, "n")))).await;
    let is_refused = |result: &Result<Result<u64, Error>, _>| matches!(result, Ok(Err(error)) if *error.kind() == ErrorKind::Backpressure);
    assert!(overflow.iter().any(is_refused), "{overflow:?}");
    redis.restart();
    eventually("it reconnects", async || matches!(timeout(MOMENT, increment(&client, "n")).await, Ok(Ok(_))))
        .await;
}

#[tokio::test]
async fn after_ask_a_reply_can_reach_the_wrong_caller() {
    let cluster = Cluster::start().await;
    let [source, target] = [0, 1].map(|shard| cluster.shards[shard].cli(&["cluster", "myid"]));
    cluster.shards[1].cli(&["set", "{uh}", "1000000"]);
    cluster.shards[1].cli(&["cluster", "setslot", "511", "importing", &source]);
    cluster.shards[0].cli(&["cluster", "setslot", "511", "migrating", &target]);
    // INCR gives a number in its own key's range, so any other reply was meant for another command.
    let gets_stray = async |client: &Client, key: &str, range: std::ops::Range<u64>| {
        for _ in 0..200 {
            match timeout(MOMENT, increment(client, key)).await {
                Ok(Ok(count)) if range.contains(&count) => {}
                Ok(Ok(_)) => return true,
                Ok(Err(error)) => return *error.kind() == ErrorKind::Parse,
                Err(_) => break,
            }
        }
        false
    };
    // It is a race, so it may take a few clients.
    eventually("a reply goes astray", async || {
        let client = connect(&cluster.url, ConnectionConfig::default(), true).await;
        let (moving, settled) = tokio::join!(
            gets_stray(&client, "{u0}", 0..1_000_000),
            gets_stray(&client, "{uh}", 1_000_000..2_000_000)
        );
        moving || settled
    })
    .await;
}
