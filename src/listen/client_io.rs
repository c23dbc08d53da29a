//! A client's socket as hyper sees it. Reads and writes are noted in the connection's [`Activity`],
//! and HTTP/1 input passes through the [`Scanner`].

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::io::poll_read_buf;

use super::activity::Activity;
use super::limits;
use super::registry::Registration;
use super::scanner::Scanner;
use crate::batched_socket::BatchedSocket;
use crate::client_body::SmallReads;

/// How far into a waiting request we read to see whether its client is still there.
const LOOK_AHEAD: usize = 128 * 1024;

/// Once a long upload has used that up, this much more may be read, to see a hang-up after it.
const LEAST_LOOK_AHEAD: usize = 4 * 1024;

/// hyper grows its buffer to fit what it is given, and keeps it until the response ends, which for a
/// stream is long. So it gets a prompt in pieces that mostly stay inside one page of memory.
const SMALL_READ: usize = 1536;

pub type MaybeTls = Either<BatchedSocket, Box<TlsStream<BatchedSocket>>>;

pub struct ClientIo {
    stream: MaybeTls,
    /// Taken from the stream, and yet to be seen by hyper.
    unread: BytesMut,
    /// In this poll a read found nothing, so the task will hear of the next byte or a hang-up.
    is_watched: bool,
    look_ahead_left: usize,
    activity: Arc<Activity>,
    small_reads: SmallReads,
    scanner: Scanner,
    /// Here so that a tunnel, which takes this over, still counts as a connection.
    _registration: Registration,
}

impl ClientIo {
    pub fn new(
        stream: MaybeTls,
        activity: Arc<Activity>,
        small_reads: SmallReads,
        registration: Registration,
    ) -> Self {
        Self {
            stream,
            unread: BytesMut::new(),
            is_watched: false,
            look_ahead_left: 0,
            activity,
            small_reads,
            scanner: Scanner::default(),
            _registration: registration,
        }
    }

    pub fn socket(&self) -> &BatchedSocket {
        match &self.stream {
            Either::Left(socket) => socket,
            Either::Right(tls) => tls.get_ref().0,
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    /// Takes back what hyper read but did not use, less the empty lines allowed before a request.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().trim_ascii_start().into();
    }

    #[inline]
    fn poll_scanned(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.is_watched = false;
        if self.unread.is_empty() {
            let before = buffer.filled().len();
            let polled = Pin::new(&mut self.stream).poll_read(cx, buffer)?;
            self.is_watched = polled.is_pending();
            ready!(polled);
            let (activity, read) = (&self.activity, &buffer.filled()[before..]);
            if activity.opaque.get() || read.is_empty() {
                return Poll::Ready(Ok(()));
            }
            if activity.in_flight.get() == 0 {
                activity.head_begun.set(true);
                self.small_reads.set(false);
                self.look_ahead_left = LOOK_AHEAD;
            }
            let Some(repaired) = scan(&mut self.scanner, activity, read) else { return Poll::Ready(Ok(())) };
            self.unread = repaired[..].into();
            buffer.set_filled(before);
        }
        buffer.put((&mut self.unread).take(buffer.remaining()));
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }

    /// Notices a client that leaves while its request waits, even behind a body that nobody has
    /// asked for yet, as in a limiter's queue.
    fn look_for_hang_up(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if self.unread.is_empty() {
            self.look_ahead_left = self.look_ahead_left.max(LEAST_LOOK_AHEAD);
        }
        while self.look_ahead_left > 0 && self.socket().poll_readable(cx)?.is_ready() {
            self.unread.reserve(self.look_ahead_left.min(16 * 1024));
            let room = &mut (&mut self.unread).limit(self.look_ahead_left);
            match poll_read_buf(Pin::new(&mut self.stream), cx, room)? {
                Poll::Ready(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Poll::Ready(read) => {
                    self.look_ahead_left -= read;
                    let start = self.unread.len() - read;
                    if let Some(repaired) = scan(&mut self.scanner, &self.activity, &self.unread[start..]) {
                        self.unread.truncate(start);
                        self.unread.extend_from_slice(&repaired);
                    }
                }
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    pub async fn close_with(&mut self, response: &[u8]) {
        let _ = timeout(limits::LINGER, linger(&mut self.stream, response)).await;
    }

    fn note_write<T>(&self, polled: Poll<T>) -> Poll<T> {
        if self.activity.write_blocked.get() && polled.is_ready() {
            self.activity.moved.set(true);
        }
        self.activity.write_blocked.set(polled.is_pending());
        polled
    }
}

fn scan(scanner: &mut Scanner, activity: &Activity, piece: &[u8]) -> Option<Vec<u8>> {
    let repaired = scanner.scan(piece);
    activity.ambiguous.set(scanner.is_ambiguous());
    repaired
}

/// Closing with input unread sends a reset, which can destroy a response that the client has not
/// read yet. So this ends our side and discards input until the client ends its own.
pub async fn linger(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), response: &[u8]) -> io::Result<()> {
    stream.write_all(response).await?;
    // hyper may have done so already.
    let _ = stream.shutdown().await;
    let mut discarded = Vec::with_capacity(16 * 1024);
    while timeout(limits::LINGER_SILENCE, stream.read_buf(&mut discarded)).await?? > 0 {
        discarded.clear();
    }
    Ok(())
}

impl AsyncRead for ClientIo {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.small_reads.is_on() || this.activity.opaque.get() {
            return this.poll_scanned(cx, buffer);
        }
        let mut piece = ReadBuf::new(buffer.initialize_unfilled_to(SMALL_READ.min(buffer.remaining())));
        ready!(this.poll_scanned(cx, &mut piece))?;
        let read = piece.filled().len();
        buffer.advance(read);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientIo {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note_write(polled)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = match &mut self.stream {
            Either::Left(tcp) => Pin::new(tcp).poll_write_vectored(cx, slices),
            Either::Right(tls) => Pin::new(tls).poll_write_vectored(cx, slices),
        };
        self.note_write(polled)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes at the end of every poll, which makes this the place to look.
        let is_watched = std::mem::take(&mut self.is_watched);
        if !is_watched && self.activity.awaiting_service.get() > 0 && !self.activity.opaque.get() {
            self.look_for_hang_up(cx)?;
        }
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.note_write(polled)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.activity.parking.get() {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
