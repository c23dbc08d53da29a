use serde_json::json;
use tidegate::fingerprint::Fingerprint;

use super::{TOKEN, admin_with_token, answer, client, limited, overview_when, post, sharing, statuses};
use crate::support::redis::Redis;
use crate::support::{closed_port, eventually};

#[tokio::test]
async fn changes_reach_other_replicas_and_are_logged_without_the_key() {
    for scope in ["shared", "local"] {
        let redis = Redis::start();
        let options = format!("rate: 30/hour, scope: {scope}");
        let store = sharing(&redis);
        let (asked, other) = tokio::join!(limited(&options, &store), limited(&options, &store));
        assert_eq!(statuses(&other, "sesame", 31).await[29..], [200, 429]);

        for (verb, banned) in [("reset", false), ("ban", true), ("unban", false)] {
            assert_eq!(answer(&asked, &format!("{verb} l sesame")).await["banned"], banned);
            let arrived = async || {
                let seen = post(&other, "show", json!({"limit": "l", "key": "sesame"})).await;
                seen.json()["banned"] == banned && (banned || seen.json()["remaining"] != 0)
            };
            eventually(verb, arrived).await;
            let status = if banned { 429 } else { 200 };
            eventually(verb, async || statuses(&other, "sesame", 1).await == [status]).await;
        }
        let log = asked.log();
        assert!(log.contains("banned a client for 1h") && !log.contains("sesame"), "{log}");
        assert!(log.contains(&Fingerprint::of("sesame").to_string()), "{log}");
    }
}

#[tokio::test]
async fn the_later_of_two_local_changes_wins_on_the_replica_that_made_it() {
    let redis = Redis::start();
    let (options, store) = ("rate: 9999/s, scope: local", sharing(&redis));
    let (first, second) = tokio::join!(limited(options, &store), limited(options, &store));
    for (replica, verb, key) in [(&first, "ban", "a"), (&second, "unban", "a"), (&first, "ban", "last")] {
        assert_eq!(post(replica, verb, json!({"limit": "l", "key": key})).await.status, 200);
    }
    eventually("every change arrives", async || statuses(&second, "last", 1).await == [429]).await;
    assert_eq!(statuses(&second, "a", 1).await, [200]);
}

#[tokio::test]
async fn a_replica_with_no_admin_port_is_still_of_the_fleet() {
    let redis = Redis::start();
    let options = "rate: 9999/s, scope: local";
    let store = sharing(&redis);
    let (asked, closed) = (limited(options, &store).await, limited(options, &(store + "\nadmin: off")).await);
    answer(&asked, "ban l a").await;
    eventually("the ban arrives", async || statuses(&closed, "a", 1).await == [429]).await;
    overview_when(&asked, "", |overview| overview["replicas"].as_array().unwrap().len() == 2).await;
}

#[tokio::test]
async fn a_fingerprint_reaches_a_client_on_a_plan_with_another_window() {
    let plans = "rate: 1/hour, overrides: [{name: paid, keys: [a], rate: 2/day}]";
    let proxy = limited(plans, "").await;
    assert_eq!(statuses(&proxy, "a", 3).await, [200, 200, 429]);

    let shown = answer(&proxy, "show l a").await;
    assert_eq!(json!([shown["plan"], shown["limit"], shown["remaining"]]), json!(["paid", 2, 0]));
    let fingerprint = shown["fingerprint"].as_str().unwrap();
    assert_eq!(answer(&proxy, &format!("show l --fingerprint {fingerprint}")).await["plan"], "paid");
    answer(&proxy, &format!("reset l --fingerprint {fingerprint}")).await;
    assert_eq!(statuses(&proxy, "a", 1).await, [200]);
    answer(&proxy, &format!("ban l --fingerprint {fingerprint} --for 5min")).await;
    assert_eq!(statuses(&proxy, "a", 1).await, [429]);
}

#[tokio::test]
async fn the_command_takes_its_token_from_the_environment() {
    let proxy = limited("rate: 5/hour", &admin_with_token("127.0.0.1")).await;
    statuses(&proxy, "a", 1).await;

    let refused = client(&proxy, "show l a", "wrong").await;
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("TIDEGATE_ADMIN_TOKEN"));
    let shown = client(&proxy, "show l a", TOKEN).await;
    assert!(String::from_utf8_lossy(&shown.stdout).contains("4 of 5"), "{shown:?}");
}

#[tokio::test]
async fn a_change_that_cannot_reach_the_fleet_fails() {
    let (address, _reserved) = closed_port();
    for options in ["rate: 1/hour", "rate: 1/hour, scope: local"] {
        let proxy = limited(options, &format!("redis: redis://{address}")).await;
        assert_eq!(post(&proxy, "ban", json!({"limit": "l", "key": ["a"]})).await.status, 503);
        assert_eq!(statuses(&proxy, "a", 1).await, [200]);
    }
}
