//! A response body that keeps its connection moving, and returns it to the pool at the end.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::Error;
use super::lane::Lease;
use super::link::Link;
use super::upload::Upload;

pub struct ResponseBody {
    source: Incoming,
    upload: Upload,
    /// `None` once a tunnel has taken the connection.
    pub(super) carrier: Option<(Link, Lease)>,
    /// The client's side of a 101.
    pub(super) upgrade: Option<OnUpgrade>,
}

impl ResponseBody {
    /// Boxed, since a response is moved many times on its way out.
    pub(super) fn new(source: Incoming, link: Link, lane: Lease, upload: Upload) -> Box<Self> {
        Box::new(Self { source, upload, carrier: Some((link, lane)), upgrade: None })
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { source, upload, carrier: Some((link, lane)), .. } = self.get_mut() else {
            return Poll::Ready(None);
        };
        link.drive(cx, |cx, watchdog| {
            if let Poll::Ready(frame) = Pin::new(&mut *source).poll_frame(cx) {
                watchdog.feed();
                return Poll::Ready(frame).map_err(|error| upload.blame(Error::Broken(error)));
            }
            let silence = upload.poll_silence(cx, watchdog, lane.timeout(), true);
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

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if let Some((Link::Http1(connection), lane)) = self.carrier.take() {
            lane.give_back(connection);
        }
    }
}
