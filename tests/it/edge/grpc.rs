//! gRPC from tonic to tonic, with plain text for messages.

use std::convert::Infallible;

use bytes::{Buf, BufMut};
use futures_util::{StreamExt, stream};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::Endpoint;
use tonic::{Code, Request, Response, Status, Streaming};

use super::{Puppet, forwarding_to, speaking_http2_to};
use crate::support::Proxy;

struct Text;

impl Codec for Text {
    type Encode = String;
    type Decode = String;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Text {
    type Item = String;
    type Error = Status;

    fn encode(&mut self, text: String, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(text.as_bytes());
        Ok(())
    }
}

impl Decoder for Text {
    type Item = String;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<String>, Status> {
        Ok(String::from_utf8(bytes.copy_to_bytes(bytes.remaining()).into()).ok())
    }
}

/// Serves `/t.T/Shout`, which answers each message in capitals and fails on an empty one or on `crash`.
async fn shouting_server() -> String {
    let Puppet { listener, url } = Puppet::start().await;
    let service = service_fn(async |request: http::Request<_>| {
        if request.uri().path() != "/t.T/Shout" {
            return Ok::<_, Infallible>(Status::unimplemented("no such method").into_http());
        }
        let shout = tower::service_fn(async |request: Request<Streaming<String>>| {
            Ok(Response::new(request.into_inner().map(|text| match text?.as_str() {
                "" => Err(Status::invalid_argument("speak up")),
                "crash" => Err(Status::unavailable("crashed")),
                text => Ok(text.to_uppercase()),
            })))
        });
        Ok(tonic::server::Grpc::new(Text).streaming(shout, request).await)
    });
    tokio::spawn(async move {
        let socket = TokioIo::new(listener.accept().await.unwrap().0);
        let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        builder.serve_connection(socket, service).await
    });
    url
}

async fn shouting_behind_proxy() -> Proxy {
    speaking_http2_to(&shouting_server().await).await
}

async fn client(proxy: &Proxy) -> tonic::client::Grpc<tonic::transport::Channel> {
    let endpoint = Endpoint::try_from(format!("http://{}", proxy.address)).unwrap();
    let mut client = tonic::client::Grpc::new(endpoint.connect().await.unwrap());
    client.ready().await.unwrap();
    client
}

async fn call(proxy: &Proxy, method: &str) -> Result<String, Status> {
    let (request, method) = (Request::new("hi".into()), method.parse().unwrap());
    Ok(client(proxy).await.unary(request, method, Text).await?.into_inner())
}

async fn converse(proxy: &Proxy) -> (UnboundedSender<String>, Streaming<String>) {
    let (say, mut said) = unbounded_channel();
    let request = Request::new(stream::poll_fn(move |cx| said.poll_recv(cx)));
    let method = "/t.T/Shout".parse().unwrap();
    (say, client(proxy).await.streaming(request, method, Text).await.unwrap().into_inner())
}

#[tokio::test]
async fn a_unary_call_and_a_trailers_only_error_pass() {
    let proxy = shouting_behind_proxy().await;
    assert_eq!(call(&proxy, "/t.T/Shout").await.unwrap(), "HI");
    let error = call(&proxy, "/t.T/Whisper").await.unwrap_err();
    assert_eq!((error.code(), error.message()), (Code::Unimplemented, "no such method"));
}

#[tokio::test]
async fn a_stream_flows_both_ways_and_ends_with_its_trailers() {
    let proxy = shouting_behind_proxy().await;
    let (say, mut heard) = converse(&proxy).await;
    for word in ["one", "two"] {
        say.send(word.into()).unwrap();
        assert_eq!(heard.message().await.unwrap(), Some(word.to_uppercase()));
    }
    say.send(String::new()).unwrap();
    assert_eq!(heard.message().await.unwrap_err().message(), "speak up");
}

#[tokio::test]
async fn the_breaker_counts_a_servers_failure_in_the_head_or_in_trailers() {
    let breaker = "{error_count: 1, min_requests: 1, window: 1min, open_for: 1min}";
    let upstream =
        format!("{{servers: {}, protocol: http2, circuit_breaker: {breaker}}}", shouting_server().await);
    let proxy = Proxy::start(&forwarding_to(&upstream, "workers: 1")).await;
    let is_open = async || proxy.metric("tidegate_upstream_breaker_open", &[]).await == 1.0;
    for last_word in ["", "", "crash"] {
        let (say, mut heard) = converse(&proxy).await;
        say.send("hi".into()).unwrap();
        heard.message().await.unwrap();
        say.send(last_word.into()).unwrap();
        heard.message().await.unwrap_err();
    }
    assert!(!is_open().await, "the client's mistakes do not count");
    assert_eq!(call(&proxy, "/t.T/Whisper").await.unwrap_err().code(), Code::Unimplemented);
    assert!(is_open().await);
}
