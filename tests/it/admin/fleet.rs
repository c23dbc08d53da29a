//! The view of the whole fleet, wherever Redis runs and whatever befalls it.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{answer, column, limited, limiting, overview_when, post, show, statuses};
use crate::stores::servers::{Cluster, Link, primary, replica_of, sentinel};
use crate::stores::tls::Identity;
use crate::support::redis::Redis;
use crate::support::{Proxy, eventually};

const LIMIT: &str = "rate: 3/hour, overrides: [{name: pro, rate: 9/hour}]";

fn patient(url: &str) -> String {
    format!("redis: {{url: '{url}', timeout: 10s}}")
}

/// Each replica must show what the other has seen and done.
async fn are_one_fleet(first: &Proxy, second: &Proxy) {
    statuses(first, "a", 4).await;
    statuses(second, "a", 2).await;
    answer(first, "ban l b").await;
    answer(second, "plan l c --to pro --for 10min").await;
    for replica in [first, second] {
        overview_when(replica, "seconds=120", |seen| {
            let drawn: u64 =
                seen["points"].as_array().unwrap().iter().filter_map(|it| it["refused"].as_u64()).sum();
            let figures =
                [&seen["total"]["admitted"], &seen["total"]["refused"], &seen["most_refused"][0]["refusals"]];
            let counts = ["replicas", "bans"].map(|list| seen[list].as_array().unwrap().len());
            json!([figures, drawn, counts]) == json!([[3, 3, 3], 3, [2, 1]])
        })
        .await;
        eventually("the plan arrives", async || show(replica, "c").await["plan"] == "pro").await;
        assert_eq!(column(&answer(replica, "list l").await, "fingerprint").as_array().unwrap().len(), 3);
    }
}

async fn on(store: &str) {
    let (first, second) = tokio::join!(limited(LIMIT, store), limited(LIMIT, store));
    are_one_fleet(&first, &second).await;
}

#[tokio::test]
async fn on_a_cluster() {
    let cluster = Cluster::start().await;
    on(&patient(&cluster.url)).await;
}

#[tokio::test]
async fn through_sentinel() {
    let primary = primary();
    let replica = replica_of(&primary).await;
    let (_sentinel, url) = sentinel(&primary, &replica).await;
    on(&patient(&url)).await;
}

#[tokio::test]
async fn over_tls() {
    let identity = Identity::new("127.0.0.1");
    let (_redis, port) = identity.serve("tls-auth-clients no");
    on(&format!("redis: {{url: 'rediss://127.0.0.1:{port}', ca_file: '{}', timeout: 10s}}", identity.cert))
        .await;
}

#[tokio::test]
async fn with_clocks_two_hours_apart() {
    let found = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let library = String::from_utf8(found.expect("tests/run installs faketime").stdout).unwrap();
    let redis = Redis::start();
    let yaml = limiting(LIMIT, &patient(&redis.url()));
    let start = async |shift| {
        let variables = [("LD_PRELOAD", library.trim()), ("FAKETIME", shift), ("DONT_FAKE_MONOTONIC", "1")];
        Proxy::start_with(TempDir::new().unwrap(), &yaml, &variables).await
    };
    let (behind, ahead) = tokio::join!(start("-1h"), start("+1h"));
    let started = |proxy: &Proxy| proxy.log().split(' ').next().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(started(&ahead).as_second() - started(&behind).as_second() > 7000);
    are_one_fleet(&behind, &ahead).await;
}

#[tokio::test]
async fn traffic_from_an_outage_and_from_before_a_loss_is_in_the_totals() {
    let mut redis = Redis::start();
    let store = patient(&redis.url());
    let (busy, asked) = tokio::join!(limited("rate: 99/hour", &store), limited("rate: 99/hour", &store));
    statuses(&busy, "a", 2).await;
    overview_when(&asked, "", |seen| seen["total"]["admitted"] == 2).await;
    redis.kill();
    statuses(&busy, "a", 5).await;
    overview_when(&busy, "", |seen| seen["total"]["admitted"] == 7).await;
    redis.restart();
    let newcomer = limited("rate: 99/hour", &store).await;
    for replica in [asked, newcomer] {
        overview_when(&replica, "", |seen| seen["total"]["admitted"] == 7).await;
    }
}

#[tokio::test]
async fn a_ban_that_a_frozen_redis_does_not_answer_is_never_made() {
    let redis = Redis::start();
    let proxy = limited(LIMIT, &format!("redis: {{url: '{}', timeout: 1s}}", redis.url())).await;
    redis.signal(Signal::STOP);
    let refused = post(&proxy, "ban", json!({"limit": "l", "key": "a"})).await;
    redis.signal(Signal::CONT);
    assert!(refused.status == 503 && refused.text().contains("nothing was changed"), "{refused:?}");
    eventually("Redis is back", async || proxy.metric("tidegate_store_up", &[]).await == 1.0).await;
    assert_eq!(statuses(&proxy, "a", 1).await, [200]);
}

#[tokio::test]
async fn a_ban_whose_reply_is_lost_is_reported_as_unknown_and_then_listed() {
    let redis = Redis::start();
    let link = Link::with_delay(&redis, std::time::Duration::from_millis(300)).await;
    let proxy = limited("rate: 3/hour", &format!("redis: {{url: '{}', timeout: 2s}}", link.url)).await;
    // The note of the ban is the last call before the ban itself.
    let cut = async {
        eventually("the ban is noted", async || !redis.cli(&["keys", "*:bans:notes"]).is_empty()).await;
        link.swallow_replies(true);
    };
    let (reply, ()) = tokio::join!(post(&proxy, "ban", json!({"limit": "l", "key": "a"})), cut);
    link.swallow_replies(false);
    assert!(reply.status == 504 && reply.text().contains("outcome unknown"), "{reply:?}");
    let is_up = async || proxy.metric("tidegate_store_up", &[]).await == 1.0;
    eventually("Redis is back", is_up).await;
    let banned = usize::from(show(&proxy, "a").await["banned"] == true);
    overview_when(&proxy, "", |seen| seen["bans"].as_array().unwrap().len() == banned).await;
}
