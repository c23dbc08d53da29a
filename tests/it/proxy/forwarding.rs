//! What crosses the proxy, and what does not.

use serde_json::{Value, json};

use super::{Site, UPSTREAM, config, one_limit};
use crate::support::{Call, Echo, closed_port};

async fn headers_seen(call: Call) -> Value {
    call.await.json()["headers"].take()
}

#[tokio::test]
async fn only_a_trusted_peer_is_believed_about_where_a_request_came_from() {
    let site = Site::start(&(one_limit("rate: 9/s") + "trusted_proxies: 127.0.0.2")).await;
    let claims = [
        ("host", "a.test"),
        ("x-forwarded-for", "192.0.2.1"),
        ("x-forwarded-for", "192.0.2.2"),
        ("x_forwarded_for", "192.0.2.3"),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-host", "b.test"),
        ("x-real-ip", "192.0.2.9"),
        ("forwarded", "for=192.0.2.2"),
        ("via", "1.1 cdn"),
    ];
    let from = |peer| claims.iter().fold(site.get("/").from(peer), |call, line| call.header(line.0, line.1));
    let untrusted = json!({
        "host": ["a.test"], "x-real-ip": ["127.0.0.1"], "x-forwarded-for": ["127.0.0.1"],
        "x-forwarded-proto": ["http"], "x-forwarded-host": ["a.test"],
    });
    assert_eq!(headers_seen(from("127.0.0.1")).await, untrusted);
    let trusted = json!({
        "host": ["a.test"], "via": ["1.1 cdn"],
        "x-forwarded-for": ["192.0.2.1, 192.0.2.2, 127.0.0.2"],
        "x-forwarded-proto": ["https"], "x-forwarded-host": ["b.test"],
        "x-real-ip": ["192.0.2.2"], "forwarded": ["for=192.0.2.2"],
    });
    assert_eq!(headers_seen(from("127.0.0.2")).await, trusted);
}

#[tokio::test]
async fn hop_by_hop_fields_stop_here_both_ways() {
    let site = Site::start(&one_limit("rate: 9/s")).await;
    let call = site.get("/?header=connection:x-back&header=x-back:1&header=keep-alive:5&header=x-kept:1");
    let call =
        call.header("connection", "X-Hop, te, host").header("x-hop", "1").header("te", "gzip, trailers");
    let reply = call.header("proxy-authorization", "Basic a").await;
    let seen = &reply.json()["headers"];
    assert!(["connection", "x-hop", "proxy-authorization"].iter().all(|name| seen[name].is_null()), "{seen}");
    assert_eq!((&seen["te"], seen["host"].is_null()), (&json!(["trailers"]), false));
    assert_eq!(["x-back", "keep-alive", "x-kept"].map(|name| reply.header(name)), [None, None, Some("1")]);
}

#[tokio::test]
async fn an_upgrade_to_http2_is_not_a_tunnel_past_the_limits() {
    let site = Site::start(&one_limit("rate: 9/s")).await;
    let reply = site.get("/").header("connection", "upgrade").header("upgrade", "websocket, H2C").await;
    assert_eq!(reply.status, 200);
}

#[tokio::test]
async fn an_upstreams_own_429_is_passed_on_and_told_apart() {
    let site = Site::start(&one_limit("rate: 1/day")).await;
    assert_eq!(site.get("/?status=429&header=retry-after:7").await.header("retry-after"), Some("7"));
    site.get("/").await;
    for outcome in ["forwarded", "limited"] {
        let labels = [("route", "all"), ("status", "429"), ("outcome", outcome)];
        assert_eq!(site.metric("tidegate_requests_total", &labels).await, 1.0);
    }
}

#[tokio::test]
async fn a_dead_upstream_is_502_and_is_not_named() {
    let (address, _reserved) = closed_port();
    let site = Site::start(&config("", &format!("{{upstream: 'http://{address}'}}"))).await;
    let reply = site.get("/").await;
    assert_eq!((reply.status, reply.text().contains("127.0.0.1")), (502, false));
}

#[tokio::test]
async fn an_open_breaker_answers_with_its_fallback() {
    let spare = Echo::start().await;
    let to_spare = format!("fallback: {{upstream: '{}'}}", spare.url);
    for (fallback, status, waits) in
        [("", 503, true), ("fallback: {respond: {status: 203}}", 203, false), (&to_spare, 200, false)]
    {
        let breaker = format!("{{error_count: 1, min_requests: 2, open_for: 1h, {fallback}}}");
        let upstream = format!("upstreams: {{u: {{servers: '{UPSTREAM}', circuit_breaker: {breaker}}}}}");
        let site = Site::start(&format!("{upstream}\nroutes: [{{upstream: u}}]")).await;
        site.statuses(2, "/?status=500").await;
        let reply = site.request("POST", "/").body("kept").await;
        assert_eq!((reply.status, reply.header("retry-after").is_some()), (status, waits));
        assert_eq!(reply.text().contains("kept"), status == 200);
    }
}

#[tokio::test]
async fn an_upstreams_429_does_not_get_our_quota_headers() {
    let site = Site::start(&one_limit("rate: 9/day")).await;
    let reply = site.get("/?status=429&header=x-ratelimit-remaining:0").await;
    let figures = ["x-ratelimit-limit", "x-ratelimit-remaining"].map(|name| reply.header(name));
    assert_eq!(figures, [None, Some("0")]);
}

#[tokio::test]
async fn a_response_does_not_show_what_is_behind_the_proxy() {
    let site = Site::start(&(one_limit("rate: 9/s") + "trusted_proxies: 127.0.0.2")).await;
    let own = &site.echo.url;
    let target = format!(
        "/?status=302&header=location:{own}/a&header=refresh:5;url={own}/b\
         &header=content-location:http://b.test/c&header=x-accel-redirect:/private"
    );
    let reply = site.get(&target).header("host", "a.test:81").await;
    assert_eq!(
        ["location", "refresh", "content-location", "x-accel-redirect"].map(|name| reply.header(name)),
        [Some("http://a.test:81/a"), Some("5;url=http://a.test:81/b"), Some("http://b.test/c"), None]
    );
    let balanced = site.get(&target).from("127.0.0.2").header("x-forwarded-proto", "https");
    assert_eq!(
        balanced.header("x-forwarded-host", "c.test").await.header("location"),
        Some("https://c.test/a")
    );
}
