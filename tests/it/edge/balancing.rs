//! Several servers, some of them unwell.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::{Puppet, forwarding_to};
use crate::support::{Echo, Proxy, Raw, closed_port, eventually};

async fn balancing(servers: &[&str], options: &str) -> Proxy {
    let upstream = format!("{{servers: {servers:?}, {options}}}");
    Proxy::start(&forwarding_to(&upstream, "workers: 1")).await
}

#[tokio::test]
async fn a_dead_server_costs_no_request_and_the_others_share_the_load() {
    let (one, other, (dead, _reserved)) = (Echo::start().await, Echo::start().await, closed_port());
    let proxy = balancing(&[&one.url, &format!("http://{dead}"), &other.url], "").await;
    for _ in 0..20 {
        assert_eq!(proxy.request("POST", "/").body("x").await.json()["body"], "x");
    }
    assert!(one.seen().len().min(other.seen().len()) >= 8);
}

#[tokio::test]
async fn a_busy_server_is_passed_over() {
    let servers = [Echo::start().await, Echo::start().await];
    let proxy = balancing(&[&servers[0].url, &servers[1].url], "").await;
    let _held = proxy.get("/?hold_body").stream().await;
    proxy.statuses(6, "/").await;
    let mut counts = servers.each_ref().map(|server| server.seen().len());
    counts.sort_unstable();
    assert_eq!(counts, [1, 6]);
}

#[tokio::test]
async fn a_get_that_one_server_drops_goes_to_another() {
    let (echo, rude) = (Echo::start().await, Puppet::start().await);
    let proxy = balancing(&[&echo.url, &rude.url], "").await;
    let (statuses, ()) = tokio::join!(proxy.statuses(2, "/"), async move { drop(rude.accept().await) });
    assert_eq!(statuses, [200, 200]);
}

#[tokio::test]
async fn a_server_gets_traffic_only_while_it_passes_its_health_check() {
    let (well, ill) = (Echo::start().await, Echo::start().await);
    ill.fail(true);
    let proxy = balancing(&[&well.url, &ill.url], "health_check: {path: /health, interval: 100ms}").await;
    let has_traffic = || ill.seen().iter().any(|target| target == "/");
    eventually("the check fails", async || proxy.log().contains("status 503")).await;
    assert_eq!(proxy.statuses(4, "/").await, [200; 4]);
    assert!(!has_traffic());
    ill.fail(false);
    eventually("traffic returns", async || proxy.get("/").await.status == 200 && has_traffic()).await;
}

#[tokio::test]
async fn a_server_may_be_given_by_name() {
    let echo = Echo::start().await;
    let proxy = balancing(&[&echo.url.replace("127.0.0.1", "localhost")], "").await;
    assert_eq!(proxy.statuses(3, "/").await, [200; 3]);
}

#[tokio::test]
async fn an_open_breaker_spares_the_upstream_and_outlives_a_reload() {
    let echo = Echo::start().await;
    let breaker = "{error_ratio: 0.5, min_requests: 2, window: 1h, open_for: 1h}";
    let yaml = forwarding_to(&format!("{{servers: {}, circuit_breaker: {breaker}}}", echo.url), "");
    let proxy = Proxy::start(&yaml).await;
    assert_eq!(proxy.statuses(3, "/?status=500").await, [500, 500, 503]);
    proxy.reload(&yaml).await;
    assert_eq!(proxy.get("/").await.status, 503);
    assert_eq!(echo.seen().len(), 2);
}

#[tokio::test]
async fn a_slow_upload_is_not_a_slow_upstream() {
    let echo = Echo::start().await;
    let breaker = "circuit_breaker: {slow_ratio: 0.1, slow_after: 1s, min_requests: 1, open_for: 1h}";
    let proxy = balancing(&[&echo.url], breaker).await;
    let (mut slow, mut quitter) = (Raw::connect(proxy.address).await, Raw::connect(proxy.address).await);
    for client in [&mut slow, &mut quitter] {
        client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na").await;
    }
    echo.await_requests(2).await;
    // Only passing time makes the uploads slow, and a longer wait does no harm.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    drop(quitter);
    assert_eq!(slow.send("b").await.status().await, Some(200));
    eventually("both end", async || proxy.metric("tidegate_requests_total", &[]).await == 2.0).await;
    assert_eq!(proxy.get("/").await.status, 200);
}

#[tokio::test]
async fn retries_stay_within_their_budget() {
    let attempts = Arc::new(AtomicUsize::new(0));
    let mut urls = Vec::new();
    for rude in [Puppet::start().await, Puppet::start().await] {
        urls.push(rude.url.clone());
        let attempts = attempts.clone();
        tokio::spawn(async move {
            loop {
                let _dropped = rude.accept().await;
                attempts.fetch_add(1, Relaxed);
            }
        });
    }
    let proxy = balancing(&[&urls[0], &urls[1]], "").await;
    assert_eq!(proxy.statuses(300, "/").await, [502; 300]);
    // A reserve of 100, and then one for every five requests.
    assert!((100..=160).contains(&(attempts.load(Relaxed) - 300)), "{attempts:?}");
}
