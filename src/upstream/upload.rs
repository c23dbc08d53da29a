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
use tokio::time::Instant;

use super::error::Error;
use super::watchdog::Watchdog;
use crate::client_body::ClientBody;
use crate::measure::MeteredBody;

const MOST_KEPT: u64 = 128 * 1024;
/// Each kept chunk may pin a whole read buffer.
const MOST_KEPT_CHUNKS: usize = 32;
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// In bytes a second, for a body of declared length. One without may be a stream of rare messages.
const LEAST_RATE: f64 = 240.0;
const LEAST_RATE_AFTER: Duration = Duration::from_secs(20);

/// Drops the trailer fields that an upstream must not get.
pub type TrailerFilter = Rc<dyn Fn(&mut HeaderMap)>;

/// Shared by the attempts at one request. Empty, and free, when the request has no body.
#[derive(Clone, Default)]
pub struct Upload(Option<Rc<RefCell<Progress>>>);

struct Progress {
    source: MeteredBody<ClientBody>,
    filter: TrailerFilter,
    max_body: u64,
    received: u64,
    /// All that was received, or `None` once some of it is forgotten.
    kept: Option<Vec<Bytes>>,
    keeps: bool,
    attempt: u32,
    moved: bool,
    awaits_client_since: Option<Instant>,
    /// The earlier waits for the client. Time that the server took does not count against it.
    waited: Duration,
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
    pub fn new(
        source: MeteredBody<ClientBody>,
        max_body: Option<u64>,
        filter: &TrailerFilter,
        keeps: bool,
    ) -> Self {
        if source.is_end_stream() {
            return Self(None);
        }
        Self(Some(Rc::new(RefCell::new(Progress {
            source,
            filter: filter.clone(),
            max_body: max_body.unwrap_or(u64::MAX),
            received: 0,
            kept: Some(Vec::new()),
            keeps,
            attempt: 0,
            moved: false,
            awaits_client_since: None,
            waited: Duration::ZERO,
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
            progress.awaits_client_since = None;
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
        progress.heard_at.filter(|_| progress.awaits_client_since.is_none())
    }

    pub fn received(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.borrow().received)
    }

    /// How long the server has had to wait for the client's body.
    pub fn waited(&self) -> Duration {
        let Some(shared) = &self.0 else { return Duration::ZERO };
        let progress = shared.borrow();
        progress.waited + progress.awaits_client_since.map_or(Duration::ZERO, |since| since.elapsed())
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
            if !answered && let Some(since) = progress.awaits_client_since {
                if !progress.is_too_slow(progress.waited + since.elapsed()) {
                    ready!(watchdog.poll_silence(cx, STALL_LIMIT.max(timeout)));
                }
                return Poll::Ready(Error::BodyStalled);
            }
        }
        watchdog.poll_silence(cx, timeout).map(|()| Error::TimedOut)
    }
}

impl Progress {
    fn is_too_slow(&self, waited: Duration) -> bool {
        waited >= LEAST_RATE_AFTER
            && self.source.size_hint().exact().is_some()
            && (self.received as f64) < LEAST_RATE * waited.as_secs_f64()
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let polled = Pin::new(&mut self.source).poll_frame(cx);
        let Poll::Ready(frame) = polled else {
            self.awaits_client_since.get_or_insert_with(Instant::now);
            return Poll::Pending;
        };
        self.waited += self.awaits_client_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        self.moved = true;
        self.heard_at = self.heard_at.map(|_| Instant::now());
        let mut frame = match frame {
            Some(Ok(frame)) => frame,
            Some(Err(_)) => return self.fail(|| Error::BadRequest),
            None => return Poll::Ready(None),
        };
        if let Some(trailers) = frame.trailers_mut() {
            (self.filter)(trailers);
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
    use hyper::body::Incoming;
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::io::AsyncWriteExt;
    use tokio::sync::mpsc;
    use tokio::time::{sleep, timeout};

    use super::*;

    /// The second at which an upload is given up, if its client sends `each_second` after `head`.
    async fn given_up(head: &str, each_second: Vec<u8>) -> Option<u64> {
        let (mut client, server) = tokio::io::duplex(1024);
        client.write_all(format!("PUT / HTTP/1.1\r\n{head}").as_bytes()).await.unwrap();
        let (hand_over, mut bodies) = mpsc::unbounded_channel();
        let service = service_fn(move |request: Request<Incoming>| {
            hand_over.send(ClientBody::new(request.into_body(), &Default::default())).unwrap();
            pending::<Result<Response<String>, Infallible>>()
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(server), service));
        tokio::spawn(async move {
            while client.write_all(&each_second).await.is_ok() {
                sleep(Duration::from_secs(1)).await;
            }
        });
        let filter: TrailerFilter = Rc::new(|_| {});
        let upload = Upload::new(MeteredBody::new(bodies.recv().await.unwrap(), None), None, &filter, false);
        let (mut body, limit) = (upload.rewind().unwrap(), Duration::from_secs(2));
        // A server that is slow to read costs the client nothing.
        sleep(Duration::from_secs(100)).await;
        let (mut watchdog, started) = (Watchdog::new(limit), Instant::now());
        let error = poll_fn(|cx| {
            while Pin::new(&mut body).poll_frame(cx).is_ready() {}
            upload.poll_silence(cx, &mut watchdog, limit, false)
        });
        assert!(matches!(timeout(Duration::from_secs(300), error).await.ok()?, Error::BodyStalled));
        Some(started.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_of_unknown_length_may_trickle_but_not_stall_for_a_minute() {
        let head = "Transfer-Encoding: chunked\r\n\r\n";
        assert_eq!(given_up(head, Vec::new()).await, Some(60));
        assert_eq!(given_up(head, b"1\r\na\r\n".into()).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_of_declared_length_must_keep_the_least_rate() {
        let head = "Content-Length: 1000000\r\n\r\n";
        assert_eq!(given_up(head, vec![0; 100]).await, Some(20));
        assert_eq!(given_up(head, vec![0; 250]).await, None);
    }
}
