//! HTTP/2 in clear text, on either side.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::future::join_all;
use http::Response;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::{Http2, Puppet, echo_behind_proxy, speaking_http2_to};
use crate::support::Echo;

#[tokio::test]
async fn an_http2_client_reaches_an_http1_server_with_a_host_and_one_cookie() {
    let (_echo, proxy) = echo_behind_proxy("").await;
    let client = Http2::connect(proxy.address).await;
    let seen = client.clone().get("/a?b", &[("cookie", "a=1"), ("cookie", "b=2")]).await.json();
    assert_eq!([&seen["version"], &seen["target"]], ["HTTP/1.1", "/a?b"]);
    assert_eq!([&seen["headers"]["host"][0], &seen["headers"]["cookie"][0]], ["api.test", "a=1; b=2"]);
    assert_eq!(client.get("/", &[("host", "other.test")]).await.status, 400);
}

#[tokio::test]
async fn the_streams_of_one_connection_do_not_wait_for_each_other() {
    let (echo, proxy) = echo_behind_proxy("").await;
    let client = Http2::connect(proxy.address).await;
    let calls = join_all((0..50).map(|_| client.clone().get("/?hold", &[])));
    let (replies, ()) = tokio::join!(calls, async {
        echo.await_requests(50).await;
        echo.release();
    });
    assert!(replies.iter().all(|reply| reply.status == 200));
}

#[tokio::test]
async fn an_http1_client_reaches_an_http2_server() {
    let echo = Echo::start().await;
    let proxy = speaking_http2_to(&echo.url).await;
    let seen = proxy.request("POST", "/").body(vec![7; 3_000_000]).await.json();
    assert_eq!(seen["version"], "HTTP/2.0");
    assert_eq!(seen["length"], 3_000_000);
}

#[tokio::test]
async fn long_streams_do_not_block_new_calls() {
    let Puppet { listener, url } = Puppet::start().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let endless = service_fn(async |_| {
                let frames = futures_util::stream::pending::<Result<http_body::Frame<Bytes>, Infallible>>();
                Ok::<_, Infallible>(Response::new(http_body_util::StreamBody::new(frames)))
            });
            let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(builder.max_concurrent_streams(2).serve_connection(TokioIo::new(socket), endless));
        }
    });
    let proxy = speaking_http2_to(&url).await;
    let streams = join_all((0..7).map(|_| proxy.get("/").stream())).await;
    assert!(streams.iter().all(|stream| stream.status() == 200));
}

#[tokio::test]
async fn a_post_that_the_server_turned_away_is_sent_again() {
    let Puppet { listener, url } = Puppet::start().await;
    tokio::spawn(async move {
        let mut server = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        let (_, mut first) = server.accept().await.unwrap().unwrap();
        first.send_reset(h2::Reason::REFUSED_STREAM);
        let (_request, mut second) = server.accept().await.unwrap().unwrap();
        second.send_response(Response::new(()), true).unwrap();
        server.accept().await
    });
    let proxy = speaking_http2_to(&url).await;
    assert_eq!(proxy.request("POST", "/").body("x").await.status, 200);
}
