//! A client's request body on its way up: measured against `max_body`, watched for stalls, and
//! remembered while it is small so that a failed attempt can be made again.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::Error;
use super::watchdog::Watchdog;

const MOST_KEPT: u64 = 128 * 1024;
/// Each kept chunk may pin a whole read buffer.
const MOST_KEPT_CHUNKS: usize = 32;
const STALL_LIMIT: Duration = Duration::from_secs(60);

/// Drops the trailer fields that an upstream must not get.
pub type TrailerScreen = Rc<dyn Fn(&mut HeaderMap)>;

/// Shared by the attempts at one request. Empty, and free, when the request has no body.
#[derive(Clone, Default)]
pub struct Upload(Option<Rc<RefCell<Progress>>>);

struct Progress {
    source: Incoming,
    screen: TrailerScreen,
    max_body: u64,
    received: u64,
    /// All that was received, or `None` once some of it is forgotten.
    kept: Option<Vec<Bytes>>,
    keeps: bool,
    attempt: u32,
    moved: bool,
    awaits_client: bool,
    /// When the client last sent something. `None` if nobody asked, or if its body failed.
    heard_at: Option<Instant>,
    fault: Option<Error>,
}

/// One attempt's view of an [`Upload`].
#[derive(Default)]
pub struct RequestBody {
    pub upload: Upload,
    attempt: u32,
    chunks_sent: usize,
    bytes_sent: u64,
}

impl Upload {
    pub fn new(source: Incoming, max_body: Option<u64>, screen: &TrailerScreen, keeps: bool) -> Self {
        if source.is_end_stream() {
            return Self(None);
        }
        Self(Some(Rc::new(RefCell::new(Progress {
            source,
            screen: screen.clone(),
            max_body: max_body.unwrap_or(u64::MAX),
            received: 0,
            kept: Some(Vec::new()),
            keeps,
            attempt: 0,
            moved: false,
            awaits_client: false,
            heard_at: None,
            fault: None,
        }))))
    }

    /// The body from its first byte, if that is still to be had. Earlier views stop working.
    pub fn rewind(&self) -> Option<RequestBody> {
        let mut body = RequestBody::default();
        if let Some(shared) = &self.0 {
            let mut progress = shared.borrow_mut();
            progress.kept.as_ref()?;
            progress.attempt += 1;
            progress.awaits_client = false;
            body.attempt = progress.attempt;
            body.upload = self.clone();
        }
        Some(body)
    }

    /// The same upload, which from `start` on keeps the time for [`Self::servers_turn_since`].
    pub fn timed(&self, start: Instant) -> Self {
        if let Some(shared) = &self.0 {
            shared.borrow_mut().heard_at = Some(start);
        }
        self.clone()
    }

    /// Since when only the server has held up a request that began at `start`, if it has.
    pub fn servers_turn_since(&self, start: Instant) -> Option<Instant> {
        let Some(shared) = &self.0 else { return Some(start) };
        let progress = shared.borrow();
        progress.heard_at.filter(|_| !progress.awaits_client)
    }

    /// `error`, unless the client's body is what really went wrong.
    pub fn blame(&self, error: Error) -> Error {
        let fault = self.0.as_ref().and_then(|it| it.borrow_mut().fault.take());
        fault.unwrap_or(error)
    }

    /// Resolves when neither side has moved for too long. A server that has not `answered` is not
    /// to blame while it waits for the client.
    pub fn poll_silence(
        &self,
        cx: &mut Context<'_>,
        watchdog: &mut Watchdog,
        timeout: Duration,
        answered: bool,
    ) -> Poll<Error> {
        if let Some(shared) = &self.0 {
            let mut progress = shared.borrow_mut();
            if std::mem::take(&mut progress.moved) {
                watchdog.feed();
            }
            if progress.awaits_client && !answered {
                ready!(watchdog.poll_silence(cx, STALL_LIMIT.max(timeout)));
                return Poll::Ready(Error::BodyStalled);
            }
        }
        watchdog.poll_silence(cx, timeout).map(|()| Error::TimedOut)
    }
}

impl Progress {
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let polled = Pin::new(&mut self.source).poll_frame(cx);
        self.awaits_client = polled.is_pending();
        let frame = ready!(polled);
        self.moved = true;
        self.heard_at = self.heard_at.map(|_| Instant::now());
        let mut frame = match frame {
            Some(Ok(frame)) => frame,
            Some(Err(_)) => return self.fail(|| Error::BadRequest),
            None => return Poll::Ready(None),
        };
        if let Some(trailers) = frame.trailers_mut() {
            (self.screen)(trailers);
        }
        self.received += frame.data_ref().map_or(0, Bytes::len) as u64;
        if self.received > self.max_body {
            return self.fail(|| Error::BodyTooLarge);
        }
        match (&mut self.kept, frame.data_ref()) {
            (Some(kept), Some(data))
                if self.keeps && self.received <= MOST_KEPT && kept.len() < MOST_KEPT_CHUNKS =>
            {
                kept.push(data.clone());
            }
            _ => self.kept = None,
        }
        Poll::Ready(Some(Ok(frame)))
    }

    fn fail<T>(&mut self, fault: fn() -> Error) -> Poll<Option<Result<T, Error>>> {
        self.kept = None;
        self.heard_at = None;
        self.fault = Some(fault());
        Poll::Ready(Some(Err(fault())))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        let Some(shared) = &this.upload.0 else {
            return Poll::Ready(None);
        };
        let mut progress = shared.borrow_mut();
        if progress.attempt != this.attempt {
            return Poll::Ready(Some(Err(Error::BadRequest)));
        }
        let frame = match progress.kept.as_ref().and_then(|it| it.get(this.chunks_sent)) {
            Some(chunk) => Some(Frame::data(chunk.clone())),
            None => ready!(progress.poll_source(cx)?),
        };
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            this.chunks_sent += 1;
            this.bytes_sent += data.len() as u64;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.upload.0.as_ref().is_none_or(|shared| {
            let progress = shared.borrow();
            self.bytes_sent == progress.received && progress.source.is_end_stream()
        })
    }

    fn size_hint(&self) -> SizeHint {
        let Some(progress) = self.upload.0.as_ref().map(|shared| shared.borrow()) else {
            return SizeHint::with_exact(0);
        };
        match progress.source.size_hint().exact() {
            Some(unread) => SizeHint::with_exact(progress.received - self.bytes_sent + unread),
            None => SizeHint::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::future::{pending, poll_fn};

    use http::{Request, Response};
    use http_body_util::BodyExt;
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::io::{AsyncWriteExt, DuplexStream};
    use tokio::sync::mpsc;

    use super::*;

    /// The body of a request that has sent one byte of two, and its client's connection.
    async fn half_sent() -> (Incoming, DuplexStream) {
        let (mut client, server) = tokio::io::duplex(1024);
        client.write_all(b"PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\na").await.unwrap();
        let (hand_over, mut bodies) = mpsc::unbounded_channel();
        let service = service_fn(move |request: Request<Incoming>| {
            hand_over.send(request.into_body()).unwrap();
            pending::<Result<Response<String>, Infallible>>()
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(server), service));
        (bodies.recv().await.unwrap(), client)
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_gets_a_minute_and_is_not_blamed_on_the_server() {
        let (source, _client) = half_sent().await;
        let screen: TrailerScreen = Rc::new(|_| {});
        let (upload, timeout) = (Upload::new(source, None, &screen, false), Duration::from_secs(2));
        let mut body = upload.rewind().unwrap();
        body.frame().await.unwrap().unwrap();

        let (mut watchdog, started) = (Watchdog::new(timeout), Instant::now());
        let error = poll_fn(|cx| {
            assert!(Pin::new(&mut body).poll_frame(cx).is_pending());
            upload.poll_silence(cx, &mut watchdog, timeout, false)
        });
        assert!(matches!(error.await, Error::BodyStalled));
        assert_eq!(started.elapsed().as_secs(), 60);
    }
}
