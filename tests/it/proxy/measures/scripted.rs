//! An upstream whose responses a test writes, frame by frame.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::proxy::UPSTREAM;

type Queue = Arc<Mutex<VecDeque<Response<UnboundedReceiver<Frame<Bytes>>>>>>;

pub struct Scripted {
    url: String,
    queue: Queue,
    _serving: JoinSet<()>,
}

/// Dropping it ends the body.
pub struct Writer(pub UnboundedSender<Frame<Bytes>>);

impl Scripted {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, queue) = (format!("http://{}", listener.local_addr().unwrap()), Queue::default());
        Self { url, _serving: JoinSet::from_iter([serve(listener, queue.clone())]), queue }
    }

    /// `yaml` with this as its upstream.
    pub fn behind(&self, yaml: &str) -> String {
        yaml.replace(UPSTREAM, &self.url)
    }

    /// Queues the response to the next request.
    pub fn next(&self, status: u16, headers: &[(&str, &str)]) -> Writer {
        let (sender, frames) = unbounded_channel();
        let head = headers.iter().fold(Response::builder(), |head, (name, value)| head.header(*name, *value));
        self.queue.lock().push_back(head.status(status).body(frames).unwrap());
        Writer(sender)
    }
}

impl Writer {
    pub fn write(&self, data: impl Into<Bytes>) {
        self.0.send(Frame::data(data.into())).unwrap();
    }
}

async fn serve(listener: TcpListener, queue: Queue) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let queue = queue.clone();
        let service = service_fn(move |request: http::Request<Incoming>| {
            let response = queue.lock().pop_front().expect("no response is queued");
            async move {
                request.into_body().collect().await?;
                Ok::<_, hyper::Error>(response.map(|mut frames| {
                    let next = move |cx: &mut std::task::Context| {
                        frames.poll_recv(cx).map(|it| it.map(Ok::<_, Infallible>))
                    };
                    StreamBody::new(futures_util::stream::poll_fn(next))
                }))
            }
        });
        connections.spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service),
        );
    }
}
