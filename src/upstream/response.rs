//! A response body that keeps its connection moving, and returns it to the pool at the end.

use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::breaker::Pass;
use super::endpoint_pool::{Checkout, Connection};
use super::error::Error;
use super::upload::Upload;
use crate::config::Server;
use crate::grpc;

pub struct ResponseBody {
    source: Incoming,
    upload: Upload,
    /// `None` once a tunnel has taken the connection.
    pub(super) carrier: Option<(Connection, Checkout)>,
    /// The client's side of a 101.
    pub(super) upgrade: Option<OnUpgrade>,
    /// The breaker's, while a gRPC call has yet to give its status.
    pub(super) pass: Option<Pass>,
}

impl ResponseBody {
    /// Boxed, since a response is moved many times on its way out.
    pub(super) fn new(source: Incoming, connection: Connection, pool: Checkout, upload: Upload) -> Box<Self> {
        Box::new(Self { source, upload, carrier: Some((connection, pool)), upgrade: None, pass: None })
    }

    /// How much of the request's body has been read from the client.
    pub fn bytes_uploaded(&self) -> u64 {
        self.upload.received()
    }

    /// How long the server has had to wait for the request's body.
    pub fn upload_wait(&self) -> Duration {
        self.upload.waited()
    }

    /// The server that answered, as configured and as resolved. `None` once a tunnel has begun.
    pub fn server(&self) -> Option<(&Server, Option<IpAddr>)> {
        self.carrier
            .as_ref()
            .map(|(_, pool)| (&pool.endpoint.server, pool.endpoint.address.tcp().map(|it| it.ip())))
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { source, upload, pass, carrier: Some((connection, pool)), .. } = self.get_mut() else {
            return Poll::Ready(None);
        };
        connection.drive(cx, |cx, watchdog| {
            if let Poll::Ready(frame) = Pin::new(&mut *source).poll_frame(cx) {
                watchdog.feed();
                let frame = frame.map(|it| it.map_err(|error| upload.blame(Error::Broken(error))));
                if let (Some(undecided), Some(frame)) = (&pass, &frame)
                    && let Some(failed) = call_failed(frame, undecided.is_probe)
                    && let Some(pass) = pass.take()
                {
                    pass.settle(failed);
                }
                return Poll::Ready(frame);
            }
            let silence = upload.poll_silence(cx, watchdog, pool.timeout(), true);
            silence.map(|error| Some(Err(error)))
        })
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}

/// What `frame` shows of a gRPC call's result, if anything. A stream may never end, so a probe
/// succeeds with its first message.
fn call_failed(frame: &Result<Frame<Bytes>, Error>, is_probe: bool) -> Option<bool> {
    match frame.as_ref().map(Frame::trailers_ref) {
        Ok(Some(trailers)) => Some(grpc::http_status(trailers).is_some_and(|it| it.is_server_error())),
        Ok(None) => is_probe.then_some(false),
        Err(error) => Some(error.is_servers_fault()),
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if let Some((Connection::Http1(connection), pool)) = self.carrier.take() {
            pool.give_back(connection);
        }
    }
}
