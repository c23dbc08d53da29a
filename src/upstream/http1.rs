//! An HTTP/1.1 connection that is driven by whichever task is using it.
//!
//! hyper expects a client connection to have a task of its own, which costs each request several
//! hops between tasks and lets a response's head leave ahead of its body. Here the client's task
//! polls the connection in place. hyper's channels still wake it, so the connection has its own
//! waker that passes a wake-up on only while somebody is really waiting.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{self, Parts, SendRequest};
use hyper::rt::{Read, ReadBufCursor, Write};

use super::dial::Socket;
use super::sent_head::SentHead;
use super::upload::RequestBody;
use super::watchdog::Watchdog;

/// The largest read, and the most that is held for a slow server.
const BUFFER: usize = 256 * 1024;
const MAX_HEAD: usize = 64 * 1024;

pub struct Connection {
    sender: SendRequest<RequestBody>,
    driver: http1::Connection<ReadFirst, RequestBody>,
    finished: bool,
    /// hyper must be polled before there can be any new result.
    is_due: bool,
    watchdog: Watchdog,
    relay: Arc<WakeRelay>,
    waker: Waker,
    /// How many sweeps have found it in the pool since its last use.
    pub idle_sweeps: u32,
    /// The `preserve_header_case` that it was opened under.
    pub keeps_case: bool,
}

#[derive(Default)]
struct WakeRelay {
    woken: AtomicBool,
    waiter: AtomicWaker,
    /// Most wake-ups find nobody waiting, and this tells so for less than `waiter` would.
    has_waiter: AtomicBool,
    /// The next write starts a request.
    at_head: AtomicBool,
    /// A read found nothing in this turn. hyper tries several times, and the first is enough.
    read_nothing: AtomicBool,
}

impl Wake for WakeRelay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, Relaxed);
        if self.has_waiter.load(Relaxed) {
            self.has_waiter.store(false, Relaxed);
            self.waiter.wake();
        }
    }
}

impl Connection {
    pub async fn open(socket: Socket, timeout: Duration, keeps_case: bool) -> io::Result<Box<Self>> {
        let relay = Arc::<WakeRelay>::default();
        let (sender, driver) = http1::Builder::new()
            // Otherwise hyper copies a request's body into a buffer that it keeps through the response.
            .writev(true)
            .preserve_header_case(keeps_case)
            // A proxy repairs both of these in a response (RFC 9112, sections 5.1 and 5.2).
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_buf_size(BUFFER)
            .max_header_size(MAX_HEAD)
            .handshake(ReadFirst { socket, sent: SentHead::default(), relay: relay.clone() })
            .await
            .map_err(io::Error::other)?;
        Ok(Box::new(Self {
            sender,
            driver,
            finished: false,
            is_due: false,
            watchdog: Watchdog::new(timeout),
            waker: relay.clone().into(),
            relay,
            idle_sweeps: 0,
            keeps_case,
        }))
    }

    /// Takes `request` and starts writing it. The future makes progress only inside [`drive`](Self::drive).
    pub fn send(
        &mut self,
        request: &mut Request<RequestBody>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<RequestBody>>>> + use<> {
        *request.version_mut() = Version::HTTP_11;
        if request.body().size_hint().exact().is_none() {
            // Unless told to chunk it, hyper drops the body of a GET.
            let headers = request.headers_mut();
            headers.remove(CONTENT_LENGTH);
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        self.idle_sweeps = 0;
        self.relay.at_head.store(true, Relaxed);
        self.watchdog.feed();
        self.is_due = true;
        self.sender.try_send_request(std::mem::take(request))
    }

    /// Moves bytes until `outcome`, which awaits something from this connection, is ready.
    pub fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut outcome: impl FnMut(&mut Context<'_>, &mut Watchdog) -> Poll<T>,
    ) -> Poll<T> {
        if std::mem::take(&mut self.is_due) {
            self.turn();
        }
        // A few turns let hyper act on wake-ups of its own making. More would be unfair to others.
        for _ in 0..4 {
            let polled = outcome(&mut Context::from_waker(&self.waker), &mut self.watchdog);
            if polled.is_ready() {
                return polled;
            }
            if !self.relay.woken.load(Relaxed) {
                self.relay.waiter.register(cx.waker());
                self.relay.has_waiter.store(true, Relaxed);
                self.is_due = true;
                return Poll::Pending;
            }
            self.turn();
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn turn(&mut self) {
        self.relay.woken.store(false, Relaxed);
        self.relay.read_nothing.store(false, Relaxed);
        let cx = &mut Context::from_waker(&self.waker);
        // An error here also reaches the response or its body.
        self.finished = self.finished || self.driver.poll_unpin(cx).is_ready();
    }

    /// Whether the last exchange is over in both directions.
    pub fn is_reusable(&mut self) -> bool {
        if !self.sender.is_ready() {
            self.turn();
        }
        !self.finished && self.sender.is_ready()
    }

    /// Whether the server has left this idle connection open.
    pub fn is_alive(&mut self) -> bool {
        self.turn();
        self.is_reusable()
    }

    /// The socket after a 101, with whatever was read beyond the head.
    pub fn into_parts(self) -> (Socket, Bytes) {
        let Parts { io, read_buf, .. } = self.driver.into_parts();
        (io.socket, read_buf)
    }

    /// The head of the request that this connection failed on.
    pub fn into_sent_head(self) -> Option<Request<RequestBody>> {
        let was_written = !self.relay.at_head.load(Relaxed);
        self.driver.into_parts().io.sent.parse().filter(|_| was_written)
    }
}

/// A server may refuse an upload and close without reading it. The failed write must not hide that
/// answer, so it is left pending, and the read side reports either the answer or the failure.
struct ReadFirst {
    socket: Socket,
    sent: SentHead,
    relay: Arc<WakeRelay>,
}

fn unless_closed<T>(written: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
    match written {
        Poll::Ready(Err(error))
            if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
        {
            Poll::Pending
        }
        written => written,
    }
}

impl Read for ReadFirst {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.relay.read_nothing.load(Relaxed) {
            return Poll::Pending;
        }
        let polled = Pin::new(&mut self.socket).poll_read(cx, buffer);
        self.relay.read_nothing.store(polled.is_pending(), Relaxed);
        polled
    }
}

impl Write for ReadFirst {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.relay.at_head.load(Relaxed)
            && let Some(head) = slices.first()
        {
            self.relay.at_head.store(false, Relaxed);
            self.sent.record(head);
        }
        unless_closed(Pin::new(&mut self.socket).poll_write_vectored(cx, slices))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        unless_closed(Pin::new(&mut self.socket).poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
