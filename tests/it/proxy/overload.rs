//! `fair_by`, `priority` and `adaptive`, through a running proxy.

use serde_json::Value;

use super::{Site, UPSTREAM, one_limit};
use crate::support::{Call, eventually};

const ADAPTIVE: &str = "key: global, concurrency: {adaptive: {min: 2, max: 50}}";

async fn adaptive_number(site: &Site) -> f64 {
    site.metric("tidegate_adaptive_concurrency", &[("limit", "l")]).await
}

async fn logged(site: &Site, field: &str) -> Value {
    let find = || site.log().lines().find(|line| line.contains(&format!("\"{field}\":"))).map(String::from);
    eventually("the line is logged", async || find().is_some()).await;
    serde_json::from_str(&find().unwrap()).unwrap()
}

#[tokio::test]
async fn waiting_requests_go_by_class_and_made_up_keys_gain_nothing() {
    let limit = "key: global, concurrency: 1, max_wait: 1min, fair_by: 'query:key', priority: {path: /pay}";
    let site = Site::start(&(one_limit(limit) + "access_log: stdout")).await;
    let send = |call: Call| tokio::spawn(call.into_future());
    let mut calls = vec![send(site.get("/first?hold").from("127.0.0.9"))];
    site.echo.await_requests(1).await;
    let queued = [("/a?key=1", 2), ("/a?key=2", 2), ("/a?key=3", 2), ("/b?key=4", 3), ("/pay?key=5", 2)];
    for (count, (target, address)) in (1..).zip(queued) {
        calls.push(send(site.get(target).from(&format!("127.0.0.{address}"))));
        eventually("it waits", async || site.metric("tidegate_queue_waiting", &[]).await == f64::from(count))
            .await;
    }
    site.echo.release();
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    assert_eq!(site.echo.seen()[1..], ["/pay?key=5", "/a?key=1", "/b?key=4", "/a?key=2", "/a?key=3"]);
    assert!(logged(&site, "queued_ms").await["priority"].is_u64());
}

#[tokio::test]
async fn an_adaptive_limit_falls_when_the_upstream_fails_and_refuses_with_503() {
    let yaml = one_limit(&format!("{ADAPTIVE}, max_wait: 10ms")) + "access_log: stdout";
    let site = Site::start(&yaml).await;
    assert_eq!(adaptive_number(&site).await, 50.0);
    site.statuses(16, "/?status=503").await;
    assert_eq!(adaptive_number(&site).await, 2.0);
    site.reload(&(yaml.replace(UPSTREAM, &site.echo.url) + "\nipv6_prefix: 56")).await;

    let _held = [(); 2].map(|()| tokio::spawn(site.get("/?hold").into_future()));
    site.echo.await_requests(18).await;
    let refusal = site.get("/").await;
    assert_eq!((refusal.status, refusal.header("retry-after")), (503, Some("1")));
    assert_eq!(refusal.header("x-ratelimit-limit"), None);
    assert_eq!(site.metric("tidegate_limit_shed_total", &[("reason", "max_wait")]).await, 1.0);
    assert_eq!(logged(&site, "shed").await["shed"], "max_wait");
}

#[tokio::test]
async fn an_adaptive_limit_sends_only_the_headers_that_it_names() {
    let adaptive = format!("a: {{{ADAPTIVE}, headers: X-Slots, all_routes: true}}");
    for others in ["", ", l: {rate: 5/h, all_routes: true}"] {
        let routes = format!("routes: [{{path: /, upstream: '{UPSTREAM}'}}]");
        let yaml = format!("rate_limit_headers: [ietf]\nlimits: {{{adaptive}{others}}}\n{routes}");
        let reply = Site::start(&yaml).await.get("/").await;
        assert_eq!(reply.header("x-slots-limit"), Some("50"));
        assert_eq!(reply.header("ratelimit-policy"), (!others.is_empty()).then_some("\"l\";q=5;w=3600"));
    }
}

#[tokio::test]
async fn errors_that_a_client_can_cause_do_not_lower_an_adaptive_limit() {
    let site = Site::start(&one_limit(ADAPTIVE)).await;
    for status in [404, 429, 500] {
        site.statuses(16, &format!("/?status={status}")).await;
    }
    assert_eq!(adaptive_number(&site).await, 50.0);
}
