//! The transport as real clients and servers meet it.

mod balancing;
mod capacity;
mod connections;
mod diagnostics;
mod forwarding;
mod grpc;
mod http2;
mod http2_limits;
mod refusals;
mod reload;
mod repairs;
mod restart;
mod shutdown;
mod sign_in;
mod tls;
mod to_https;
mod tunnels;
mod upstream_forms;

use std::net::SocketAddr;

use http::Request;
use http_body_util::Empty;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::support::{Echo, PATIENCE, Proxy, Raw, Reply};

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

/// A configuration that sends everything to `upstream`, a URL or a flow mapping, plus `extra` keys.
fn forwarding_to(upstream: &str, extra: &str) -> String {
    format!("upstreams:\n  u: {upstream}\nroutes: [{{path: /, upstream: u}}]\n{extra}")
}

async fn echo_behind_proxy(extra: &str) -> (Echo, Proxy) {
    let echo = Echo::start().await;
    let proxy = Proxy::start(&forwarding_to(&echo.url, extra)).await;
    (echo, proxy)
}

async fn speaking_http2_to(url: &str) -> Proxy {
    Proxy::start(&forwarding_to(&format!("{{servers: {url}, protocol: http2}}"), "workers: 1")).await
}

/// An upstream whose every byte the test writes.
struct Puppet {
    listener: TcpListener,
    url: String,
}

impl Puppet {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { listener, url }
    }

    /// With one worker, so that every request meets the same pool.
    async fn behind_proxy() -> (Self, Proxy) {
        let puppet = Self::start().await;
        let proxy = Proxy::start(&forwarding_to(&puppet.url, "workers: 1")).await;
        (puppet, proxy)
    }

    /// The next connection, once a request's head has come on it.
    async fn accept(&self) -> (Raw, String) {
        let accepted = timeout(PATIENCE, self.listener.accept()).await;
        let mut connection = Raw(accepted.expect("no connection").unwrap().0);
        let head = connection.until("\r\n\r\n").await;
        (connection, head)
    }
}

#[derive(Clone)]
struct Http2(SendRequest<Empty<bytes::Bytes>>);

impl Http2 {
    async fn connect(to: SocketAddr) -> Self {
        Self::over(TcpStream::connect(to).await.unwrap()).await
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn get(mut self, target: &str, headers: &[(&str, &str)]) -> Reply {
        let request = Request::get(format!("http://api.test{target}"));
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let response = timeout(PATIENCE, self.0.send_request(request.body(Empty::new()).unwrap()));
        Reply::read(response.await.expect("no response").unwrap()).await
    }
}
