//! HTTP/1.1 exchanges, above all those that go wrong half way.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{GET, Puppet, echo_behind_proxy, forwarding_to};
use crate::support::{Echo, Proxy, Raw};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// A client, and the upstream's end of a connection that has served it once and is now pooled.
async fn warmed(puppet: &Puppet, proxy: &Proxy) -> (Raw, Raw) {
    let mut client = Raw::connect(proxy.address).await;
    client.send(GET).await;
    let (mut server, _) = puppet.accept().await;
    server.send(OK).await;
    assert_eq!(client.status().await, Some(200));
    (client, server)
}

async fn echo_with_a_short_timeout() -> (Echo, Proxy) {
    let echo = Echo::start().await;
    let proxy = Proxy::start(&forwarding_to(&format!("{{servers: {}, timeout: 1s}}", echo.url), "")).await;
    (echo, proxy)
}

#[tokio::test]
async fn one_upstream_connection_serves_responses_of_every_framing() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let (mut client, mut server) = warmed(&puppet, &proxy).await;
    for (response, ending) in [
        ("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", "ok\r\n0\r\n\r\n"),
        ("HTTP/1.1 204 No Content\r\n\r\n", "\r\n\r\n"),
        ("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi", "\r\n\r\nhi"),
        (OK, "\r\n\r\nok"),
    ] {
        client.send(GET).await;
        assert!(server.until("\r\n\r\n").await.starts_with("GET / HTTP/1.1"));
        server.send(response).await;
        assert!(client.until(ending).await.ends_with(ending));
    }
}

#[tokio::test]
async fn a_stale_connection_costs_an_idempotent_request_nothing() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let (mut client, mut server) = warmed(&puppet, &proxy).await;
    client.send("PUT /x HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nhello").await;
    let first = server.until("hello").await;
    drop(server);
    let (mut server, head) = puppet.accept().await;
    assert_eq!(head + &server.until("hello").await, first);
    server.send(OK).await;
    assert_eq!(client.status().await, Some(200));
}

#[tokio::test]
async fn a_post_that_may_have_been_read_is_never_sent_again() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let (mut client, mut server) = warmed(&puppet, &proxy).await;
    client.send("POST /pay HTTP/1.1\r\nHost: a\r\n\r\n").await;
    server.until("\r\n\r\n").await;
    drop(server);
    assert_eq!(client.status().await, Some(502));
    client.send(GET).await;
    assert!(puppet.accept().await.1.starts_with("GET"));
}

#[tokio::test]
async fn an_idle_connection_that_the_server_closed_is_not_used() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let (mut client, mut server) = warmed(&puppet, &proxy).await;
    server.0.shutdown().await.unwrap();
    assert_eq!(server.until_closed().await, "");
    client.send("POST /pay HTTP/1.1\r\nHost: a\r\n\r\n").await;
    assert!(puppet.accept().await.1.starts_with("POST"));
}

#[tokio::test]
async fn a_cut_response_stays_visibly_cut() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let half = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n";
    let mut client = Raw::connect(proxy.address).await;
    client.send(GET).await;
    puppet.accept().await.0.send(half).await;
    assert!(client.until_closed().await.ends_with("4\r\nhalf\r\n"));

    let mut old_client = Raw::connect(proxy.address).await;
    old_client.send("GET / HTTP/1.0\r\n\r\n").await;
    puppet.accept().await.0.send(half).await;
    assert!(old_client.0.read_to_end(&mut Vec::new()).await.is_err());
}

#[tokio::test]
async fn a_client_that_hangs_up_frees_the_upstream() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let (mut client, mut server) = warmed(&puppet, &proxy).await;
    client.send(GET).await;
    server.until("\r\n\r\n").await;
    drop(client);
    assert_eq!(server.until_closed().await, "");
}

#[tokio::test]
async fn silence_is_504_before_the_head_and_a_cut_after_it() {
    let (_echo, proxy) = echo_with_a_short_timeout().await;
    let mut client = Raw::connect(proxy.address).await;
    client.send("GET /?hold_body HTTP/1.1\r\nHost: a\r\n\r\n").await;
    assert_eq!(proxy.get("/?hold").await.status, 504);
    assert!(!client.until_closed().await.ends_with("\r\n0\r\n\r\n"));
}

#[tokio::test]
async fn a_pause_in_an_upload_is_not_the_upstreams_silence() {
    let (_echo, proxy) = echo_with_a_short_timeout().await;
    let mut client = Raw::connect(proxy.address).await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na").await;
    // Each of these lasts a whole timeout.
    assert_eq!(proxy.statuses(2, "/?hold").await, [504, 504]);
    assert_eq!(client.send("b").await.status().await, Some(200));
}

#[tokio::test]
async fn chunked_bodies_and_trailers_pass_both_ways_even_on_a_get() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let rest = "trailer: sum\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nsum: 7\r\n\r\n";
    let mut client = Raw::connect(proxy.address).await;
    client.send(format!("GET / HTTP/1.1\r\nHost: a\r\nTE: trailers\r\n{rest}")).await;
    let (mut server, _) = puppet.accept().await;
    assert_eq!(server.until("\r\n\r\n").await, "2\r\nhi\r\n0\r\nsum: 7\r\n\r\n");
    server.send(format!("HTTP/1.1 200 OK\r\n{rest}")).await;
    client.until("\r\n\r\n").await;
    assert_eq!(client.until("\r\n\r\n").await, "2\r\nhi\r\n0\r\nsum: 7\r\n\r\n");
}

#[tokio::test]
async fn trailers_cannot_bring_in_forwarding_or_key_fields() {
    let puppet = Puppet::start().await;
    let limit = "limits: {l: {key: 'header:x-key', rate: 9/s, all_routes: true}}";
    let proxy = Proxy::start(&forwarding_to(&puppet.url, limit)).await;
    let head =
        "POST / HTTP/1.1\r\nHost: a\r\nTrailer: x-real-ip, x-key, x_key, sum\r\nTransfer-Encoding: chunked";
    let trailers = "x-real-ip: 192.0.2.1\r\nx-key: k\r\nx_key: k\r\nsum: 7";
    let mut client = Raw::connect(proxy.address).await;
    client.send(format!("{head}\r\n\r\n2\r\nhi\r\n0\r\n{trailers}\r\n\r\n")).await;
    assert_eq!(puppet.accept().await.0.until("\r\n\r\n").await, "2\r\nhi\r\n0\r\nsum: 7\r\n\r\n");
}

#[tokio::test]
async fn a_large_upload_arrives_whole() {
    let (_echo, proxy) = echo_behind_proxy("").await;
    let reply = proxy.request("PUT", "/").body(vec![7; 20_000_000]).await;
    assert_eq!(reply.json()["length"], 20_000_000);
}

#[tokio::test]
async fn only_an_admitted_upload_is_asked_to_continue() {
    let (_echo, proxy) = echo_behind_proxy("limits: {l: {rate: 1/hour, all_routes: true}}").await;
    let head = "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    let mut client = Raw::connect(proxy.address).await;
    assert_eq!(client.send(head).await.status().await, Some(100));
    assert_eq!(client.send("hi").await.status().await, Some(200));
    assert_eq!(client.send(head).await.status().await, Some(429));
}

#[tokio::test]
async fn a_refused_upload_gets_to_read_its_429() {
    let (_echo, proxy) = echo_behind_proxy("limits: {l: {rate: 0/s, all_routes: true}}").await;
    let mut client = Raw::connect(proxy.address).await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 20000000\r\n\r\n").await;
    assert_eq!(client.send(vec![0; 20_000_000]).await.status().await, Some(429));
}

#[tokio::test]
async fn max_body_stops_a_body_of_unknown_length() {
    let echo = Echo::start().await;
    let proxy = Proxy::start(&format!("routes: [{{path: /, upstream: {}, max_body: 4B}}]", echo.url)).await;
    let head = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    let mut client = Raw::connect(proxy.address).await;
    for (chunks, status) in [("4\r\nabcd\r\n0\r\n\r\n", 200), ("4\r\nabcd\r\n1\r\ne\r\n0\r\n\r\n", 413)] {
        assert_eq!(client.send(head).await.send(chunks).await.status().await, Some(status));
    }
}

#[tokio::test]
async fn a_hang_up_behind_the_body_of_a_queued_request_is_noticed() {
    let queue = "limits: {l: {concurrency: 1, max_wait: 1min, all_routes: true}}";
    let (echo, proxy) = echo_behind_proxy(queue).await;
    let _holder = proxy.get("/?hold_body").stream().await;
    let mut client = Raw::connect(proxy.address).await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 60000\r\n\r\n").await.send([0; 60_000]).await;
    client.0.shutdown().await.unwrap();
    assert_eq!(client.until_closed().await, "");
    assert_eq!(echo.seen().len(), 1);
}

#[tokio::test]
async fn an_upstream_that_refuses_an_upload_and_closes_is_heard() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let mut client = Raw::connect(proxy.address).await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 20000000\r\n\r\n").await;
    tokio::join!(client.send(vec![0; 20_000_000]), async {
        let (mut server, _) = puppet.accept().await;
        server.0.read_exact(&mut vec![0; 1_000_000]).await.unwrap();
        server.send("HTTP/1.1 413 Content Too Large\r\ncontent-length: 2\r\n\r\nno").await;
    });
    assert_eq!(client.status().await, Some(413));
}
