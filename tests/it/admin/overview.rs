use serde_json::{Value, json};

use super::{limited, limiting, overview_when, sharing, statuses};
use crate::support::redis::Redis;
use crate::support::{Proxy, closed_port};

#[tokio::test]
async fn any_replica_shows_the_fleet_and_its_past_outlives_a_replica() {
    let redis = Redis::start();
    let store = sharing(&redis);
    let replica = || limited("rate: 3/hour", &store);
    let (first, second) = tokio::join!(replica(), replica());
    statuses(&first, "sesame", 4).await;
    statuses(&second, "sesame", 2).await;

    let overview = overview_when(&first, "", |seen| {
        seen["total"]["refused"] == 3 && seen["most_refused"][0]["refusals"] == 3
    })
    .await;
    assert_eq!(overview["replicas"].as_array().unwrap().len(), 2);
    assert!(!overview.to_string().contains("sesame"));

    drop(second);
    let newcomer = replica().await;
    overview_when(&newcomer, "limit=l", |seen| {
        seen["total"]["admitted"] == 3 && seen["total"]["refused"] == 3
    })
    .await;
}

#[tokio::test]
async fn delayed_and_would_be_refused_requests_show_by_route_and_by_limit() {
    let proxy = Proxy::start(
        "
        limits:
          trial: {rate: 1/hour, shadow: true}
          queue: {rate: 1/s, algorithm: leaky_bucket, max_wait: 5s}
        routes:
          - {name: tried, path: /tried, respond: {status: 200}, limits: [trial]}
          - {name: queued, path: /queued, respond: {status: 200}, limits: [queue]}
        ",
    )
    .await;
    proxy.statuses(3, "/tried").await;
    tokio::join!(proxy.statuses(1, "/queued"), proxy.statuses(1, "/queued"));

    let expected = [
        ("route=tried", [3, 0, 2]),
        ("limit=trial", [3, 0, 2]),
        ("route=queued", [2, 1, 0]),
        ("limit=queue", [2, 1, 0]),
        ("", [5, 1, 2]),
    ];
    for (scope, counts) in expected {
        let names = ["admitted", "delayed", "shadow_refused"];
        let shown = |seen: &Value| json!(names.map(|name| &seen["total"][name]));
        overview_when(&proxy, scope, |seen| shown(seen) == json!(counts)).await;
    }
}

#[tokio::test]
async fn trouble_with_redis_an_upstream_and_a_reload_shows() {
    let (nowhere, _reserved) = closed_port();
    let proxy = Proxy::start(&format!(
        "
        redis: redis://{nowhere}
        upstreams:
          api: {{servers: 'http://{nowhere}', circuit_breaker: {{error_count: 1, min_requests: 1, open_for: 1h}}}}
        routes: [{{path: /, upstream: api}}]
        "
    ))
    .await;
    assert_eq!(proxy.statuses(4, "/").await[3], 503);
    proxy.write("rutes: []");

    let overview = overview_when(&proxy, "", |seen| {
        seen["replicas"][0]["reload_error"].as_str().is_some_and(|why| why.contains("rutes"))
    })
    .await;
    assert_eq!(overview["redis"], "down");
    assert_eq!(overview["replicas"][0]["upstreams"][0]["breaker_open"], true);
    assert_eq!(proxy.metric("tidegate_upstream_breaker_open", &[("upstream", "api")]).await, 1.0);
}

#[tokio::test]
async fn decisions_without_redis_are_in_the_total() {
    let (nowhere, _reserved) = closed_port();
    let proxy = limited("rate: 9/hour", &format!("redis: redis://{nowhere}")).await;
    statuses(&proxy, "a", 2).await;
    let overview = overview_when(&proxy, "", |seen| seen["limits"][0]["fallbacks"] == 2).await;
    assert_eq!(overview["total"]["fallbacks"], 2);
}

#[tokio::test]
async fn a_refused_client_is_shown_as_its_limit_is_now() {
    let proxy = limited("rate: 0/s", "").await;
    for (options, expected) in [
        ("rate: 0/s, reveal_keys: true, shadow: true", json!(["sesame", true, 1])),
        ("rate: 0/s, reveal_keys: true", json!(["sesame", false, 1])),
        ("rate: 0/s", json!([null, false, 1])),
        ("rate: 0/min", json!([null, false, 2])),
    ] {
        proxy.reload(&limiting(options, "")).await;
        statuses(&proxy, "sesame", 1).await;
        let shown = &overview_when(&proxy, "", |_| true).await["most_refused"][0];
        assert_eq!(json!([shown["key"], shown["shadow"], shown["refusals"]]), expected, "{options}");
    }
}
