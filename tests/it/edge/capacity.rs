//! Open files and streams, when one address or one upstream would take them all.

use rustix::process::{Resource, Rlimit, prlimit};
use tidegate::listen::Listener;
use tokio::task::JoinSet;

use super::{GET, Http2, forwarding_to};
use crate::support::{Call, Echo, Proxy, Raw, Reply, eventually};

fn limit_files(proxy: &Proxy, most: u64) {
    prlimit(Some(proxy.pid()), Resource::Nofile, Rlimit { current: Some(most), maximum: Some(most) })
        .unwrap();
}

/// `/held` and everything else go to separate upstreams, whose breakers open at the first error.
async fn two_upstreams(extra: &str) -> (Echo, Proxy) {
    let echo = Echo::start().await;
    let upstream = format!("{{servers: {}, circuit_breaker: {{error_count: 1, min_requests: 1}}}}", echo.url);
    let routes = "routes: [{path: /held, upstream: held}, {path: /, upstream: other}]";
    let yaml = format!("upstreams: {{held: {upstream}, other: {upstream}}}\n{routes}\n{extra}");
    (echo, Proxy::start(&yaml).await)
}

/// Sends `target` on 250 streams of each connection, naming a client in case we are trusted.
async fn flood(proxy: &Proxy, connections: usize, target: &'static str) -> JoinSet<Reply> {
    let mut replies = JoinSet::new();
    for _ in 0..connections {
        let client = Http2::connect(proxy.address).await;
        (0..250)
            .for_each(|_| _ = replies.spawn(client.clone().get(target, &[("x-forwarded-for", "192.0.2.1")])));
    }
    replies
}

/// Waits until each request is held by `echo` or has been refused for want of capacity.
async fn settle(mut replies: JoinSet<Reply>, echo: &Echo) -> JoinSet<Reply> {
    eventually("each request is held or refused", async || {
        while let Some(reply) = replies.try_join_next() {
            let reply = reply.unwrap();
            assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
        }
        replies.len() == echo.seen().len()
    })
    .await;
    replies
}

#[tokio::test]
async fn one_address_leaves_files_for_others_even_at_the_same_upstream() {
    let (echo, proxy) = two_upstreams("").await;
    limit_files(&proxy, 256);
    let _held = settle(flood(&proxy, 2, "/held?hold").await, &echo).await;
    for target in ["/held", "/"] {
        assert_eq!(proxy.get(target).from("127.0.0.2").await.status, 200);
    }
    assert_eq!(proxy.metric("tidegate_upstream_breaker_open", &[]).await, 0.0);
    assert!(!proxy.log().contains("is failing"));
}

#[tokio::test]
async fn a_client_behind_a_balancer_has_a_limited_number_of_upstream_connections() {
    let silent = Listener::bind(([127, 0, 0, 1], 0).into(), &[]).unwrap();
    let upstream = format!("{{servers: http://{}, connect_timeout: 1min}}", silent.address().unwrap());
    let proxy = Proxy::start(&forwarding_to(&upstream, "trusted_proxies: 127.0.0.1")).await;
    let mut replies = flood(&proxy, 9, "/held?hold").await;
    for _ in 2048..9 * 250 {
        assert_eq!(replies.join_next().await.unwrap().unwrap().status, 503);
    }
    assert!(replies.try_join_next().is_none());
}

#[tokio::test]
async fn one_silent_upstream_leaves_files_for_another() {
    let (echo, proxy) = two_upstreams("trusted_proxies: [127.0.0.1, 192.0.2.1]").await;
    limit_files(&proxy, 256);
    let held = settle(flood(&proxy, 2, "/held?hold").await, &echo).await;
    assert_eq!(proxy.get("/held").await.status, 503);
    assert_eq!(proxy.get("/").await.status, 200);
    echo.release();
    assert!(held.join_all().await.iter().all(|reply| reply.status == 200));
    assert_eq!(proxy.get("/held").await.status, 200);
}

#[tokio::test]
async fn one_address_cannot_take_every_file_with_connections() {
    let (_echo, proxy) = two_upstreams("").await;
    limit_files(&proxy, 128);
    let mut crowd = Vec::new();
    for _ in 0..200 {
        crowd.push(Raw::connect(proxy.address).await);
    }
    assert_eq!(proxy.get("/").from("127.0.0.2").await.status, 200);
}

#[tokio::test]
async fn with_no_file_to_spare_new_connections_wait_and_the_admin_port_answers() {
    let (_echo, proxy) = two_upstreams("trusted_proxies: 127.0.0.1").await;
    let mut early = Raw::connect(proxy.address).await;
    limit_files(&proxy, 64);
    let mut crowd = Vec::new();
    for _ in 0..80 {
        crowd.push(Raw::connect(proxy.address).await);
    }
    eventually("accepting stalls", async || proxy.log().contains("cannot accept")).await;
    for _ in 0..3 {
        assert_eq!(early.send(GET).await.status().await, Some(503));
    }
    assert_eq!(Call::new(proxy.admin, "GET", "/healthz").await.status, 200);
    let mut last = crowd.pop().unwrap();
    drop(crowd);
    eventually("there are files again", async || last.send(GET).await.status().await == Some(200)).await;
    assert!(!proxy.log().contains("breaker opened"));
}

#[tokio::test]
async fn one_address_has_a_limited_number_of_streams_over_all_its_connections() {
    let echo = Echo::start().await;
    let proxy = super::speaking_http2_to(&echo.url).await;
    let mut replies = flood(&proxy, 9, "/?hold").await;
    let served = 2048 + 9 * 8;
    for _ in served..9 * 250 {
        assert_eq!(replies.join_next().await.unwrap().unwrap().status, 429);
    }
    assert_eq!(proxy.get("/").from("127.0.0.2").await.status, 200);
    echo.release();
    assert!(replies.join_all().await.iter().all(|reply| reply.status == 200));
    assert!(flood(&proxy, 1, "/").await.join_all().await.iter().all(|reply| reply.status == 200));
}
