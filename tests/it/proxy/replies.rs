//! The responses that are our own.

use super::{Site, config, one_limit};
use crate::support::{Reply, closed_port};

fn quota(reply: &Reply) -> [Option<&str>; 2] {
    ["x-ratelimit-limit", "x-ratelimit-remaining"].map(|name| reply.header(name))
}

#[tokio::test]
async fn a_refusal_names_its_limits_and_the_longest_wait() {
    let limits = "minute: {rate: 1/min}, day: {rate: 1/day, algorithm: fixed_window}, roomy: {rate: 9/s}";
    let site = Site::start(&config(limits, "{upstream: app, limits: [minute, roomy, day]}")).await;
    site.get("/").await;
    let reply = site.get("/").await;
    assert_eq!((reply.status, quota(&reply)), (429, [Some("1"), Some("0")]));
    assert_eq!(reply.header("content-type"), Some("application/problem+json"));
    assert_eq!(reply.header("cache-control"), Some("no-store"));
    assert_eq!(reply.json()["violated-policies"], serde_json::json!(["minute", "day"]));
    assert!((86_340..=86_400).contains(&reply.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!([site.decisions("allowed").await, site.decisions("refused").await], [3.0, 2.0]);
}

#[tokio::test]
async fn quota_headers_describe_the_limit_with_the_fewest_requests_left() {
    let limits = "calls: {rate: 10/day}, tokens: {rate: 50000/day}";
    let routes = "{upstream: app, limits: [calls, tokens]}, \
                  {path: /big, upstream: app, limits: [calls, tokens], cost: {tokens: 20000}}";
    let site = Site::start(&config(limits, routes)).await;
    assert_eq!(quota(&site.get("/?header=x-ratelimit-limit:1").await), [Some("10"), Some("9")]);
    assert_eq!(quota(&site.get("/big").await), [Some("50000"), Some("29999")]);
}

#[tokio::test]
async fn rate_limit_headers_chooses_the_style() {
    let start = async |style| {
        let limit = one_limit("rate: 5/min, algorithm: fixed_window");
        Site::start(&format!("{limit}rate_limit_headers: {style}")).await
    };
    let reply = start("ietf").await.get("/").await;
    assert_eq!(reply.header("ratelimit-policy"), Some(r#""l";q=5;w=60"#));
    assert_eq!((reply.header("ratelimit"), quota(&reply)), (Some(r#""l";a=4;w=60;r=4;t=60"#), [None, None]));
    let reply = start("off").await.get("/").await;
    assert_eq!((reply.header("ratelimit"), quota(&reply)), (None, [None, None]));
}

#[tokio::test]
async fn a_grpc_refusal_is_a_status_with_a_pushback() {
    let site = Site::start(&one_limit("rate: 1/day")).await;
    site.get("/").await;
    let reply = site.request("POST", "/pkg.S/M").header("content-type", "application/grpc+proto").await;
    assert_eq!((reply.status, reply.header("grpc-status"), reply.text()), (200, Some("8"), ""));
    assert!(reply.header("grpc-retry-pushback-ms").unwrap().parse::<u64>().unwrap() > 86_000_000);
    assert_eq!(site.metric("tidegate_requests_total", &[("status", "429")]).await, 1.0);
}

#[tokio::test]
async fn a_listed_origin_can_read_its_refusal() {
    let site = Site::start(&(one_limit("rate: 0/s") + "cors_origins: https://app.test")).await;
    let preflight = |origin| {
        let call = site.request("OPTIONS", "/").header("origin", origin);
        call.header("access-control-request-method", "PUT").header("access-control-request-headers", "x-a")
    };
    let approval = preflight("https://app.test").await;
    assert_eq!((approval.status, approval.header("access-control-allow-methods")), (204, Some("PUT")));
    assert_eq!(approval.header("access-control-allow-headers"), Some("x-a"));

    let refusal = site.request("PUT", "/").header("origin", "https://app.test").await;
    assert_eq!(
        (refusal.status, refusal.header("access-control-allow-origin")),
        (429, Some("https://app.test"))
    );
    assert!(refusal.header("access-control-expose-headers").unwrap().contains("retry-after"));

    let stranger = preflight("https://app.test.evil.test").await;
    assert_eq!((stranger.status, stranger.header("access-control-allow-origin")), (429, None));
}

#[tokio::test]
async fn a_route_can_answer_by_itself() {
    let site = Site::start(&config("", "{respond: {status: 418, headers: {x-a: b}, body: tea}}")).await;
    let (get, head) = (site.get("/").await, site.request("HEAD", "/").await);
    assert_eq!((get.status, get.header("x-a"), get.text()), (418, Some("b"), "tea"));
    assert_eq!((head.header("content-length"), head.text()), (Some("3"), ""));
    assert_eq!(site.metric("tidegate_requests_total", &[("outcome", "responded")]).await, 2.0);
}

#[tokio::test]
async fn a_limit_that_denies_without_redis_answers_503() {
    let (address, _reserved) = closed_port();
    let limit = one_limit("rate: 9/s, on_store_failure: deny");
    let site = Site::start(&format!("{limit}redis: redis://{address}")).await;
    let reply = site.get("/").await;
    assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
    assert_eq!(site.metric("tidegate_store_fallbacks_total", &[("limit", "l")]).await, 1.0);
}

#[tokio::test]
async fn a_routes_response_headers_are_on_every_response_of_ours() {
    let (address, _reserved) = closed_port();
    let limit = "l: {key: 'header:x-api-key', rate: 1/day, on_missing_key: reject}";
    let route = format!(
        "{{upstream: 'http://{address}', limits: l, max_body: 1, response_headers: {{set: {{x-a: b}}}}}}"
    );
    let site = Site::start(&config(limit, &route)).await;
    let calls = [site.get("/"), site.keyed("k").body("long"), site.keyed("k"), site.keyed("k")];
    for (call, status) in calls.into_iter().zip([401, 413, 502, 429]) {
        let reply = call.await;
        assert_eq!((reply.status, reply.header("x-a")), (status, Some("b")));
    }
}
