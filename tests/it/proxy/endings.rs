//! What is charged, counted and logged when a request's end is not its response's head.

use std::convert::Infallible;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio::net::TcpListener;

use super::access_log::{lines, logging};
use super::{Site, UPSTREAM, one_limit};
use crate::support::{PATIENCE, Raw, eventually};

/// A listener that the test plays the upstream on, and its URL.
async fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn await_clients_that_left(site: &Site, count: f64) {
    let left = async || site.metric("tidegate_requests_total", &[("status", "499")]).await == count;
    eventually("the proxy sees the client leave", left).await;
}

#[tokio::test]
async fn a_cut_response_says_who_broke_off() {
    let (upstream, url) = listener().await;
    let site = logging(one_limit("rate: 9/day").replace(UPSTREAM, &url)).await;
    for (count, by, outcome) in [(1, "upstream", "error"), (2, "client", "forwarded")] {
        let mut client = Raw::connect(site.address).await;
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        let mut server = Raw(upstream.accept().await.unwrap().0);
        server.until("\r\n\r\n").await;
        server.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart").await;
        client.until("part").await;
        let _stays = if by == "upstream" { (client, drop(server)) } else { (server, drop(client)) };

        let line = lines(&site, count).await.pop().unwrap();
        assert_eq!(json!([line["status"], line["outcome"], line["cut"]]), json!([200, outcome, by]));
        assert!(line["error"].is_string());
        assert_eq!(site.metric("tidegate_responses_cut_total", &[("by", by)]).await, 1.0);
    }
}

#[tokio::test]
async fn a_whole_response_is_not_called_cut() {
    let site = logging(one_limit("rate: 9/day")).await;
    site.echo.release();
    for (method, target) in [("GET", "/"), ("HEAD", "/"), ("GET", "/?hold_body"), ("GET", "/?status=204")] {
        site.request(method, target).await;
    }
    assert!(lines(&site, 4).await.iter().all(|line| line["cut"].is_null() && line["error"].is_null()));
    assert_eq!(site.metric("tidegate_responses_cut_total", &[]).await, 0.0);
}

/// Answers `/head/N` and `/trailers/N` with `grpc-status: N` in that place.
async fn serve_grpc_statuses(listener: TcpListener) {
    let service = service_fn(async |request: Request<_>| {
        let (place, code) = request.uri().path().rsplit_once('/').unwrap();
        let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.parse().unwrap())]);
        let (head, frames) = match place {
            "/head" => (status, vec![]),
            _ => (HeaderMap::new(), vec![Frame::data(Bytes::from("reply")), Frame::trailers(status)]),
        };
        let frames = futures_util::stream::iter(frames.into_iter().map(Ok::<_, Infallible>));
        let mut response = Response::new(StreamBody::new(frames));
        *response.headers_mut() = head;
        response.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
        Ok::<_, Infallible>(response)
    });
    let socket = TokioIo::new(listener.accept().await.unwrap().0);
    let _ = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .serve_connection(socket, service)
        .await;
}

#[tokio::test]
async fn a_grpc_status_counts_as_its_http_status() {
    for place in ["head", "trailers"] {
        let (upstream, url) = listener().await;
        tokio::spawn(serve_grpc_statuses(upstream));
        let limit = one_limit("rate: 2/day, count_status: 401").replace(UPSTREAM, "u");
        let site = logging(format!("{limit}upstreams: {{u: {{servers: '{url}', protocol: http2}}}}\n")).await;
        for code in [0, 0, 14, 16, 16, 0] {
            site.request("POST", &format!("/{place}/{code}"))
                .header("content-type", "application/grpc")
                .await;
        }
        let lines = lines(&site, 6).await;
        assert_eq!(
            Vec::from_iter(lines.iter().map(|line| line["status"].clone())),
            [200, 200, 503, 401, 401, 429]
        );
        assert!(lines.iter().all(|line| line["cut"].is_null()), "{place}");
        assert_eq!(site.metric("tidegate_requests_total", &[("status", "401")]).await, 2.0);
    }
}

#[tokio::test]
async fn a_slot_stays_taken_while_the_upstream_works_for_a_client_that_left() {
    let site = Site::start(&one_limit("concurrency: 1")).await;
    let mut client = Raw::connect(site.address).await;
    client.send("POST /?hold HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab").await;
    site.echo.await_requests(1).await;
    drop(client);
    await_clients_that_left(&site, 1.0).await;
    assert_eq!(site.get("/").await.status, 429);
    site.echo.release();
    eventually("the slot is free", async || site.get("/").await.status == 200).await;
}

#[tokio::test]
async fn an_abandoned_upload_is_aborted_and_frees_its_slot() {
    let (upstream, url) = listener().await;
    let site = Site::start(&one_limit("concurrency: 1, max_wait: 1min").replace(UPSTREAM, &url)).await;
    for _ in 0..2 {
        let mut client = Raw::connect(site.address).await;
        client.send("PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n").await;
        let accepted = tokio::time::timeout(PATIENCE, upstream.accept()).await;
        let mut server = Raw(accepted.expect("the slot is free").unwrap().0);
        server.until("part\r\n").await;
        drop(client);
        assert_eq!(server.until_closed().await, "", "the upload must not look whole");
    }
}

#[tokio::test]
async fn a_request_whose_client_left_the_queue_is_not_sent() {
    let site = Site::start(&one_limit("concurrency: 1, max_wait: 1min")).await;
    let mut first = Raw::connect(site.address).await;
    first.send("GET /?hold HTTP/1.1\r\nHost: a\r\n\r\n").await;
    site.echo.await_requests(1).await;
    Raw::connect(site.address).await.send("GET /gone HTTP/1.1\r\nHost: a\r\n\r\n").await;
    await_clients_that_left(&site, 1.0).await;
    site.echo.release();
    assert_eq!(site.get("/last").await.status, 200);
    assert_eq!(site.echo.seen(), ["/?hold", "/last"]);
}
