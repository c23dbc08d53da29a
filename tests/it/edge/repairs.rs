//! Messages as real clients and servers write them, and what a proxy must mend on the way.

use http::Request;
use http_body_util::{BodyExt, Empty};

use super::{Http2, Puppet, echo_behind_proxy, forwarding_to};
use crate::support::{Proxy, Raw, Reply};

/// What an HTTP/2 client, the strictest kind, gets when an HTTP/1 server answers with `response`.
async fn passed_on(puppet: &Puppet, proxy: &Proxy, response: &str) -> Reply {
    let reply = tokio::spawn(Http2::connect(proxy.address).await.get("/", &[]));
    puppet.accept().await.0.send(response.replacen("\r\n", "\r\nconnection: close\r\n", 1)).await;
    reply.await.unwrap()
}

#[tokio::test]
async fn raw_bytes_in_a_query_are_encoded_also_when_pipelined_and_a_body_is_not() {
    let (echo, proxy) = echo_behind_proxy("").await;
    let mut client = Raw::connect(proxy.address).await;
    client.send("GET /?hold&q={\"a\":1} HTTP/1.1\r\nHost: a\r\n\r\n").await;
    echo.await_requests(1).await;
    client.send(b"PUT /?q=<caf\xe9> HTTP/1.1\r\nHost: a\r\nConnection: close\r\n").await;
    client.send("Content-Length: 9\r\n\r\nGET /?<a>").await;
    echo.release();
    assert!(client.until_closed().await.contains(r#""body":"GET /?<a>""#));
    assert_eq!(echo.seen(), ["/?hold&q={%22a%22:1}", "/?q=%3Ccaf%E9%3E"]);
}

#[tokio::test]
async fn preserve_header_case_holds_both_ways_and_on_a_second_attempt() {
    let puppet = Puppet::start().await;
    let proxy = Proxy::start(&forwarding_to(&puppet.url, "workers: 1\npreserve_header_case: true")).await;
    let request = "GET / HTTP/1.1\r\nHost: a\r\nSOAPAction: a\r\n\r\n";
    let mut client = Raw::connect(proxy.address).await;
    client.send(request).await;
    let (mut server, head) = puppet.accept().await;
    assert!(head.contains("\nSOAPAction: a\r"), "{head}");
    server.send("HTTP/1.1 204 No Content\r\nX-oDD: b\r\n\r\n").await;
    assert!(client.until("\r\n\r\n").await.contains("\nX-oDD: b\r"));
    client.send(request).await;
    server.until("\r\n\r\n").await;
    drop(server);
    assert_eq!(puppet.accept().await.1, head);
}

#[tokio::test]
async fn a_responses_folded_or_spaced_fields_and_repeated_length_are_mended() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    for lengths in ["content-length: 2, 2", "content-length: 2\r\ncontent-length: 2"] {
        let response = format!("HTTP/1.1 200 OK\r\nspaced : a\r\nfolded: b\r\n  c\r\n{lengths}\r\n\r\nok");
        let reply = passed_on(&puppet, &proxy, &response).await;
        assert_eq!((reply.header("spaced"), reply.header("folded")), (Some("a"), Some("b c")));
        assert_eq!(Vec::from_iter(reply.headers.get_all("content-length")), ["2"]);
    }
    let reply = passed_on(&puppet, &proxy, "HTTP/1.1 204 No Content\r\ncontent-length: 2\r\n\r\n").await;
    assert_eq!((reply.status, reply.header("content-length")), (204, None));
}

#[tokio::test]
async fn a_transfer_coding_that_cannot_be_passed_on_is_502() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    for (coding, status) in [("gzip, chunked", 502), ("gzip", 502), ("Chunked", 200)] {
        let response = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: {coding}\r\n\r\n0\r\n\r\n");
        assert_eq!(passed_on(&puppet, &proxy, &response).await.status, status, "{coding}");
    }
}

#[tokio::test]
async fn an_http2_request_gets_one_length_and_no_spaces_around_its_values() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let Http2(mut client) = Http2::connect(proxy.address).await;
    for lengths in [0, 2] {
        let request = Request::post("http://a/").header("x-key", " k\t");
        let request = (0..lengths).fold(request, |it, _| it.header("content-length", 0));
        let _response = client.send_request(request.body(Empty::new()).unwrap());
        let (_server, head) = puppet.accept().await;
        assert_eq!(head.matches("content-length: 0\r").count(), 1, "{head}");
        assert!(head.contains("x-key: k\r"), "{head}");
    }
}

#[tokio::test]
async fn undeclared_trailers_reach_an_http2_client() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let Http2(mut client) = Http2::connect(proxy.address).await;
    let response = client.send_request(Request::get("http://a/").body(Empty::new()).unwrap());
    let (mut server, _) = puppet.accept().await;
    server.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n0\r\nsum: 7\r\n\r\n").await;
    assert_eq!(response.await.unwrap().collect().await.unwrap().trailers().unwrap()["sum"], "7");
}

#[tokio::test]
async fn max_forwards_counts_down_for_options_and_trace_only() {
    let (echo, proxy) = echo_behind_proxy("").await;
    for (method, status) in [("OPTIONS", 200), ("TRACE", 501)] {
        assert_eq!(proxy.request(method, "/").header("max-forwards", "0").await.status, status);
    }
    assert_eq!(echo.seen(), [""; 0]);
    for (method, left) in [("OPTIONS", "2"), ("TRACE", "2"), ("GET", "3")] {
        let seen = proxy.request(method, "/").header("max-forwards", "3").await.json();
        assert_eq!(seen["headers"]["max-forwards"][0], left);
    }
}
