//! Each fault under load, against real servers.

use rustix::process::Signal;

use super::drill::{Drill, ONE_OUTAGE};
use super::servers::{Cluster, Link, caught_up, primary, promoted, replica_of, sentinel};
use crate::support::redis::Redis;

/// A fault that leaves the data in place, started and ended by one command each.
async fn excess_between(fault: &str, start: &[&str], end: &[&str]) -> usize {
    let redis = Redis::start();
    let mut drill = Drill::start(&redis.url()).await;
    assert!(!redis.cli(start).contains("ERR"));
    drill.endure().await;
    assert!(!redis.cli(end).contains("ERR"));
    drill.recover(fault).await
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_and_restarted_empty() {
    let mut redis = Redis::start();
    let mut drill = Drill::start(&redis.url()).await;
    redis.kill();
    drill.endure().await;
    redis.restart();
    assert!(drill.recover("`kill -9`, restart with no data").await <= ONE_OUTAGE);
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_and_restarted_from_its_log() {
    let mut redis = Redis::with("appendonly yes");
    let mut drill = Drill::start(&redis.url()).await;
    redis.kill();
    drill.endure().await;
    redis.restart();
    assert!(drill.recover("`kill -9`, restart from AOF").await <= ONE_OUTAGE);
}

#[tokio::test(flavor = "multi_thread")]
async fn frozen() {
    let redis = Redis::start();
    let mut drill = Drill::start(&redis.url()).await;
    redis.signal(Signal::STOP);
    drill.endure().await;
    redis.signal(Signal::CONT);
    assert!(drill.recover("`SIGSTOP`").await <= ONE_OUTAGE);
}

#[tokio::test(flavor = "multi_thread")]
async fn scripts_flushed() {
    assert_eq!(excess_between("`SCRIPT FLUSH`", &["script", "flush"], &["script", "flush"]).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn out_of_memory() {
    let [full, roomy] = ["1", "0"].map(|bytes| ["config", "set", "maxmemory", bytes]);
    assert!(excess_between("Out of memory", &full, &roomy).await <= ONE_OUTAGE);
}

#[tokio::test(flavor = "multi_thread")]
async fn access_revoked() {
    let [revoke, grant] = ["-@scripting", "+@scripting"].map(|rule| ["acl", "setuser", "default", rule]);
    assert!(excess_between("ACL revoked", &revoke, &grant).await <= ONE_OUTAGE);
}

#[tokio::test(flavor = "multi_thread")]
async fn expiry_removed() {
    let persist = "for _, k in ipairs(redis.call('keys', '*:limit:*')) do redis.call('persist', k) end";
    assert_eq!(excess_between("Expiry removed from every key", &["eval", persist, "0"], &["ping"]).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_of_the_wrong_type() {
    let redis = Redis::start();
    let mut drill = Drill::start(&redis.url()).await;
    let spoil = "for i, k in ipairs(redis.call('keys', '*:limit:*')) do
        if struct.unpack('<d', redis.call('get', k), 26) < 20 then
            redis.call('del', k) redis.call(i % 2 == 0 and 'lpush' or 'set', k, 'junk')
        end
    end";
    assert_eq!(redis.cli(&["eval", spoil, "0"]), "");
    drill.endure().await;
    // The first replica puts back the 4 that it had seen, and the client spends before the second can.
    assert_eq!(drill.recover("Keys overwritten with another type").await, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn replies_lost_after_the_script_ran() {
    let redis = Redis::start();
    let link = Link::to(&redis).await;
    let mut drill = Drill::start(&link.url).await;
    link.swallow_replies(true);
    drill.endure().await;
    link.swallow_replies(false);
    assert!(drill.recover("Replies lost after the script ran").await <= ONE_OUTAGE);
}

/// Redis's clock cannot be set, so every stored moment moves two hours ahead of it instead.
#[tokio::test(flavor = "multi_thread")]
async fn clock_steps_back() {
    let shift = "for _, k in ipairs(redis.call('keys', '*:limit:*')) do
        for _, offset in ipairs({1, 9, 17, 33}) do
            local moment = struct.unpack('<d', redis.call('get', k), offset + 1)
            redis.call('setrange', k, offset, struct.pack('<d', moment + 7200e6))
        end
        redis.call('pexpire', k, redis.call('pttl', k) + 7200000)
    end";
    assert_eq!(excess_between("Clock steps back 2 h", &["eval", shift, "0"], &["ping"]).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn primary_demoted_with_its_sockets_open() {
    let old = primary();
    let (new, link) = (replica_of(&old).await, Link::to(&old).await);
    let mut drill = Drill::start(&link.url).await;
    caught_up(&old, &new).await;
    new.cli(&["replicaof", "no", "one"]);
    old.cli(&["replicaof", "127.0.0.1", &new.port.to_string()]);
    drill.endure().await;
    link.lead_to(&new);
    assert!(drill.recover("Primary demoted, sockets open").await <= ONE_OUTAGE);
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_failover() {
    let mut old = primary();
    let new = replica_of(&old).await;
    let (_sentinel, url) = sentinel(&old, &new).await;
    let mut drill = Drill::start(&url).await;
    caught_up(&old, &new).await;
    old.kill();
    drill.endure().await;
    promoted(&new).await;
    assert!(drill.recover("Sentinel failover").await <= ONE_OUTAGE);
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster_failover() {
    let mut cluster = Cluster::start().await;
    let new = cluster.replicate(0).await;
    let mut drill = Drill::start(&cluster.url).await;
    caught_up(&cluster.shards[0], &new).await;
    cluster.shards[0].kill();
    drill.endure().await;
    promoted(&new).await;
    assert!(drill.recover("Cluster failover").await <= ONE_OUTAGE);
}
