//! An HTTP/2 client, which also asks as Envoy does.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::load::{Load, PATIENCE};

pub fn send(load: Load, address: SocketAddr) -> Result<()> {
    let request = |client| {
        let request = Request::get(format!("http://app.test{}", load.path));
        request.header("x-api-key", format!("client-{client}")).body(Full::default())
    };
    exchange(load, address, request, |response| Ok(response.status().as_u16()))
}

/// The load's path is the domain. `OK` counts as 200, and `OVER_LIMIT` as 429.
pub fn ask_as_envoy(load: Load, address: SocketAddr) -> Result<()> {
    let request = |client| {
        let entry = [field(1, b"client"), field(2, format!("client-{client}").as_bytes())].concat();
        let question = [field(1, load.path.as_bytes()), field(2, &field(1, &entry))].concat();
        Request::post("http://app.test/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit")
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body([vec![0, 0, 0, 0, question.len() as u8], question].concat().into())
    };
    // After gRPC's five bytes, the first field is the overall code.
    exchange(load, address, request, |response| match response.body().get(5..7) {
        Some([8, 1]) => Ok(200),
        Some([8, 2]) => Ok(429),
        _ => bail!("not a decision: {response:?}"),
    })
}

/// A protobuf field of under 128 bytes.
fn field(number: u8, value: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, value.len() as u8], value].concat()
}

#[tokio::main(flavor = "current_thread")]
async fn exchange(
    load: Load,
    address: SocketAddr,
    request: impl Fn(usize) -> http::Result<Request<Full<Bytes>>>,
    status: impl Fn(Response<Bytes>) -> Result<u16>,
) -> Result<()> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let ask = async |client| {
        let (head, body) = sender.clone().send_request(request(client)?).await?.into_parts();
        status(Response::from_parts(head, body.collect().await?.to_bytes()))
    };
    let mut seen = BTreeSet::new();
    for clients in load.rounds() {
        seen.extend(timeout(PATIENCE, try_join_all(clients.map(&ask))).await??);
    }
    load.check(&seen)
}
