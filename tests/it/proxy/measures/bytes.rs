//! `measure: bytes`. The simulation holds the rate to its figure; here it is only never too fast.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::await_remaining;
use super::scripted::Scripted;
use crate::proxy::{Site, config, on_both_stores, one_limit};
use crate::support::{Raw, eventually};

const SPEED: &str = "measure: bytes, rate: 200kB/s, burst: 20kB, algorithm: token_bucket";

async fn echo_through_a_tunnel(site: &Site, bytes: usize) {
    let mut tunnel = Raw::connect(site.address).await;
    tunnel.send("GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n").await;
    assert!(tunnel.until("\r\n\r\n").await.starts_with("HTTP/1.1 101"));
    let message = "x".repeat(bytes - 1) + "!";
    assert_eq!(tunnel.send(&message).await.until("!").await, message);
}

#[tokio::test]
async fn a_quota_counts_both_bodies_and_lets_the_last_download_end() {
    let upstream = Scripted::start().await;
    on_both_stores(&upstream.behind(&one_limit("measure: bytes, rate: 1MB/month")), async |site| {
        upstream.next(200, &[]).write(vec![0; 300_000]);
        let reply = site.request("PUT", "/").body(vec![0; 100_000]).await;
        assert_eq!(reply.header("x-ratelimit-unit"), Some("bytes"));
        await_remaining(site, 600_000).await;

        upstream.next(200, &[]).write(vec![0; 2_000_000]);
        assert_eq!(site.get("/").await.body.len(), 2_000_000);
        await_remaining(site, 0).await;
        assert_eq!(site.get("/").await.status, 429);
    })
    .await;
}

#[tokio::test]
async fn tunnels_and_our_own_bodies_count() {
    let routes = "{path: /own, respond: {body: hello}, limits: l}, {upstream: app, limits: l}";
    let site = Site::start(&config("l: {measure: bytes, rate: 10kB/day}", routes)).await;
    echo_through_a_tunnel(&site, 1000).await;
    assert_eq!(site.get("/own").await.text(), "hello");
    await_remaining(&site, 10_000 - 2005).await;
    eventually("they are counted", async || site.metric("tidegate_limit_used_total", &[]).await == 2005.0)
        .await;
}

#[tokio::test]
async fn a_rate_slows_a_clients_downloads_together_and_refuses_none() {
    let upstream = Scripted::start().await;
    on_both_stores(&upstream.behind(&one_limit(SPEED)), async |site| {
        let (body, started) = (Vec::from_iter((0..50_000_u32).map(|at| (at % 251) as u8)), Instant::now());
        let download =
            |length: &[_]| (upstream.next(200, length).write(body.clone()), site.get("/").into_future()).1;
        let sized = [("content-length", "50000")];
        for reply in join_all((0..6).map(|each| download(&sized[..each % 2]))).await {
            assert!(reply.status == 200 && reply.body == body);
        }
        assert!(started.elapsed() > Duration::from_secs(1));
    })
    .await;
}

#[tokio::test]
async fn a_rate_slows_uploads_and_tunnels() {
    let (site, started) = (Site::start(&one_limit(SPEED)).await, Instant::now());
    assert_eq!(site.request("PUT", "/").body(vec![b'x'; 130_000]).await.json()["length"], 130_000);
    assert!(started.elapsed() > Duration::from_millis(500));
    let started = Instant::now();
    echo_through_a_tunnel(&site, 65_000).await;
    assert!(started.elapsed() > Duration::from_millis(500));
}

#[tokio::test]
async fn a_download_that_is_not_read_holds_up_nobody_and_a_shadow_slows_nothing() {
    let upstream = Scripted::start().await;
    let limits = "l: {key: global, measure: bytes, rate: 50MB/s, burst: 1, algorithm: token_bucket},
        trial: {measure: bytes, rate: 1kB/h, algorithm: leaky_bucket, shadow: true}";
    let site = Site::start(&upstream.behind(&config(limits, "{upstream: app, limits: [l, trial]}"))).await;
    upstream.next(200, &[]).write(vec![0; 50_000_000]);
    let _unread = site.get("/").stream().await;
    upstream.next(200, &[]).write(vec![0; 30_000_000]);
    assert_eq!(site.get("/").await.body.len(), 30_000_000);
}
