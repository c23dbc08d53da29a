//! An upstream that describes each request it gets, in HTTP/1.1 or HTTP/2.
//!
//! The answer is `{method, target, version, headers: {name: [values]}, length, body}`. The query
//! changes it: `status=503`, `header=name:value`, `hold` (no answer until [`Echo::release`]) and
//! `hold_body` (the head at once, the body on release). An `Upgrade` gets a tunnel that echoes.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http::header::{CONNECTION, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// Serves on the test's runtime until it is dropped.
pub struct Echo {
    pub url: String,
    state: Arc<State>,
    _serving: JoinSet<()>,
}

#[derive(Default)]
struct State {
    seen: Mutex<Vec<String>>,
    released: CancellationToken,
    failing: AtomicBool,
}

impl Echo {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<State>::default();
        let mut serving = JoinSet::new();
        serving.spawn(serve(listener, state.clone()));
        Self { url, state, _serving: serving }
    }

    /// The target of each request so far, noted when its head arrived.
    pub fn seen(&self) -> Vec<String> {
        self.state.seen.lock().clone()
    }

    pub async fn await_requests(&self, count: usize) {
        super::eventually("the upstream gets its requests", async || self.seen().len() >= count).await;
    }

    /// Makes 503 the usual status, or 200 again.
    pub fn fail(&self, failing: bool) {
        self.state.failing.store(failing, Relaxed);
    }

    /// Lets held requests finish, now and from now on.
    pub fn release(&self) {
        self.state.released.cancel();
    }
}

/// An address that refuses connections, and that nobody else can take while the socket lives.
pub fn closed_port() -> (SocketAddr, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap(), socket)
}

async fn serve(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        let state = state.clone();
        connections.spawn(async move {
            let service = service_fn(|request| answer(request, state.clone()));
            let builder = auto::Builder::new(TokioExecutor::new());
            let _ = builder.serve_connection_with_upgrades(TokioIo::new(socket), service).await;
        });
    }
}

type Answer = Response<BoxBody<Bytes, Infallible>>;

async fn answer(request: Request<Incoming>, state: Arc<State>) -> hyper::Result<Answer> {
    let target = request.uri().path_and_query().unwrap().to_string();
    state.seen.lock().push(target.clone());
    if let Some(protocol) = request.headers().get(UPGRADE).cloned() {
        return Ok(open_tunnel(request, protocol));
    }
    let (head, body) = request.into_parts();
    let description = describe(&head, &target, &body.collect().await?.to_bytes());
    let mut response = Response::builder();
    let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    for (_, header) in query.filter(|(key, _)| key == "header") {
        let (name, value) = header.split_once(':').unwrap();
        response = response.header(name, value);
    }
    let query: HashMap<_, _> = query.collect();
    if query.contains_key("hold") {
        state.released.cancelled().await;
    }
    let usual = if state.failing.load(Relaxed) { "503" } else { "200" };
    let body = if query.contains_key("hold_body") {
        BoxBody::new(StreamBody::new(futures_util::stream::once(async move {
            state.released.cancelled().await;
            Ok(Frame::data(description))
        })))
    } else {
        Full::new(description).boxed()
    };
    let status = query.get("status").map_or(usual, |status| status);
    Ok(response.status(status).body(body).unwrap())
}

fn open_tunnel(request: Request<Incoming>, protocol: HeaderValue) -> Answer {
    tokio::spawn(async {
        let tunnel = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let (mut from, mut to) = tokio::io::split(tunnel);
        tokio::io::copy(&mut from, &mut to).await
    });
    let response = Response::builder().status(101).header(CONNECTION, "upgrade").header(UPGRADE, protocol);
    response.body(BoxBody::default()).unwrap()
}

fn describe(head: &Parts, target: &str, body: &[u8]) -> Bytes {
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in &head.headers {
        headers.entry(name.as_str()).or_default().push(String::from_utf8_lossy(value.as_bytes()));
    }
    let description = json!({
        "method": head.method.as_str(),
        "target": target,
        "version": format!("{:?}", head.version),
        "headers": headers,
        "length": body.len(),
        "body": String::from_utf8_lossy(&body[..body.len().min(1024)]),
    });
    description.to_string().into()
}
