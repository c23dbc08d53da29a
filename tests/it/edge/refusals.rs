//! Requests that are ambiguous or past a stated limit.

use super::{GET, echo_behind_proxy};
use crate::support::{Raw, eventually};

#[tokio::test]
async fn an_ambiguous_or_oversized_request_is_refused_and_never_forwarded() {
    let (echo, proxy) = echo_behind_proxy("").await;
    let post = |fields: &str| format!("POST / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n0\r\n\r\n");
    for (request, status) in [
        (post("Content-Length: 5\r\nTransfer-Encoding: chunked"), 400),
        (post("Transfer-Encoding: chunked\r\nContent-Length: 5"), 400),
        (post("Content-Length: 5\r\nContent-Length: 4"), 400),
        (post("Content-Length: +5"), 400),
        (post("Transfer-Encoding: gzip, chunked"), 400),
        (post("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"), 400),
        (post("Transfer-Encoding : chunked"), 400),
        (post("X: folded\r\n line"), 400),
        (post("Host: b"), 400),
        ("GET / HTTP/1.1\r\n\r\n".into(), 400),
        ("GET / HTTP/1.1\r\nHost: a b\r\n\r\n".into(), 400),
        ("CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n".into(), 405),
        (format!("GET /{} HTTP/1.1\r\nHost: a\r\n\r\n", "x".repeat(17_000)), 414),
        (post(&format!("X: {}", "x".repeat(2_000_000))), 431),
        (post(&["X: x"; 100].join("\r\n")), 431),
    ] {
        let mut client = Raw::connect(proxy.address).await;
        assert_eq!(client.send(&request).await.status().await, Some(status), "{request:.90}");
        assert_eq!(client.until_closed().await, "");
    }
    assert_eq!(echo.seen(), [""; 0]);
    for (status, count) in [("400", 11.0), ("414", 1.0), ("431", 2.0)] {
        let counted = async || proxy.metric("tidegate_requests_total", &[("status", status)]).await == count;
        eventually(status, counted).await;
    }
}

#[tokio::test]
async fn an_ambiguous_request_is_refused_even_when_pipelined() {
    let (echo, proxy) = echo_behind_proxy("").await;
    let mut client = Raw::connect(proxy.address).await;
    client.send("GET /?hold HTTP/1.1\r\nHost: a\r\n\r\n").await;
    echo.await_requests(1).await;
    client
        .send(
            "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        )
        .await;
    echo.release();
    assert_eq!([client.status().await, client.status().await], [Some(200), Some(400)]);
    assert_eq!(echo.seen(), ["/?hold"]);
}

#[tokio::test]
async fn the_refusal_of_connect_says_what_is_allowed() {
    let (_echo, proxy) = echo_behind_proxy("").await;
    let mut client = Raw::connect(proxy.address).await;
    let head = client.send("CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n").await.until("\r\n\r\n").await;
    assert!(head.contains("allow: GET, HEAD, POST"), "{head}");
}

#[tokio::test]
async fn a_large_but_real_request_passes() {
    let (_echo, proxy) = echo_behind_proxy("").await;
    let call = proxy.get(&format!("/?q={}", "x".repeat(16_000)));
    assert_eq!(call.header("cookie", &"c".repeat(40_000)).await.status, 200);
}

#[tokio::test]
async fn a_host_in_the_target_wins() {
    let (_echo, proxy) = echo_behind_proxy("").await;
    let seen = proxy.get("http://real.test?q").header("host", "other.test").await.json();
    assert_eq!(seen["headers"]["host"][0], "real.test");
    assert_eq!(seen["target"], "/?q");
}

#[tokio::test]
async fn a_slow_head_gets_408_while_idle_and_waiting_clients_are_kept() {
    let (echo, proxy) = echo_behind_proxy("").await;
    let waiting = tokio::spawn(proxy.get("/?hold").into_future());
    let mut idle = Raw::connect(proxy.address).await;
    assert_eq!(idle.send(GET).await.status().await, Some(200));
    let mut slow = Raw::connect(proxy.address).await;
    assert_eq!(slow.send("GET / HTTP/1.1\r\nHo").await.status().await, Some(408));
    echo.release();
    assert_eq!(waiting.await.unwrap().status, 200);
    assert_eq!(idle.send(GET).await.status().await, Some(200));
}
