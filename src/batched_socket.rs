//! A TCP stream whose small writes leave together with those of the worker's other connections.
//!
//! A write that wakes a sleeping peer costs half as much again, and the kernel's code and ours push
//! each other out of the processor's caches. So small writes wait in a batch until the tasks that
//! are ready have run, and are then sent back to back. There is no timer: on an idle worker the
//! batch leaves at once. [`Prefetcher`] does the same for reads.
//!
//! The batch is its thread's, so a socket must stay on the thread that made it.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{SendFlags, send};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;

use crate::capacity::files::OpenFile;
use crate::prefetch::Prefetcher;

/// Past this on one socket, copying costs more than it saves, and the writer feels the peer's pace again.
const MOST_BATCHED: usize = 4096;
/// A batch keeps this much of its buffer.
const MOST_KEPT: usize = 256 * 1024;
/// How long bytes wait for a peer that does not read.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

thread_local! {
    static BATCHES: RefCell<[Batch; 2]> = RefCell::default();
    static ACTIVITY: Cell<u64> = const { Cell::new(0) };
}

/// Grows as this thread writes and sends. It stands still while the thread serves nobody.
pub fn activity() -> u64 {
    ACTIVITY.get()
}

/// Each side has a batch of its own, so that its peers stay awake through it.
#[derive(Clone, Copy)]
pub enum Side {
    Upstream,
    Client,
}

/// One buffer for all sockets stays in the processor's cache, where one for each would not.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// Each with the number of its bytes.
    writes: Vec<(Arc<Sender>, usize)>,
}

pub struct BatchedSocket {
    reader: Prefetcher,
    sender: Arc<Sender>,
    side: Side,
}

/// Outlives its [`BatchedSocket`] for as long as it has bytes to send.
struct Sender {
    /// Only `None` while it is dropped.
    half: Option<OwnedWriteHalf>,
    /// How many of the batch's bytes are this socket's.
    batched: AtomicUsize,
    /// The socket was full, or failed where nobody could be told. The next write goes to it directly.
    is_behind: AtomicBool,
    /// What the socket did not take.
    unsent: Mutex<Vec<u8>>,
    _file: OpenFile,
}

impl BatchedSocket {
    pub fn new(stream: TcpStream, file: OpenFile, side: Side) -> Self {
        let (reader, half) = stream.into_split();
        let (batched, is_behind, unsent) = Default::default();
        let sender = Arc::new(Sender { half: Some(half), batched, is_behind, unsent, _file: file });
        Self { reader: Prefetcher::new(reader), sender, side }
    }

    pub fn tcp(&self) -> &TcpStream {
        self.sender.tcp()
    }

    /// Ready if a read may find something.
    pub fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.reader.poll_readable(cx)
    }

    /// Runs `write` once the socket has taken all earlier bytes.
    fn poll_directly<T>(
        &self,
        cx: &mut Context<'_>,
        mut write: impl FnMut(&TcpStream) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        if self.sender.batched.load(Relaxed) > 0 {
            BATCHES.with_borrow_mut(|batches| batches[self.side as usize].send());
        }
        loop {
            match self.sender.catch_up().and_then(|()| write(self.tcp())) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(self.tcp().poll_write_ready(cx))?
                }
                done => return Poll::Ready(done),
            }
        }
    }
}

impl Batch {
    fn add(&mut self, sender: &Arc<Sender>, slices: &[IoSlice<'_>], length: usize) {
        match self.writes.last_mut() {
            Some((last, earlier)) if Arc::ptr_eq(last, sender) => *earlier += length,
            _ => self.writes.push((sender.clone(), length)),
        }
        slices.iter().for_each(|slice| self.bytes.extend_from_slice(slice));
    }

    fn send(&mut self) {
        ACTIVITY.set(activity() + 1);
        let mut start = 0;
        for (sender, length) in self.writes.drain(..) {
            sender.send(&self.bytes[start..start + length]);
            start += length;
        }
        self.bytes.clear();
        self.bytes.shrink_to(MOST_KEPT);
    }
}

impl Sender {
    fn tcp(&self) -> &TcpStream {
        self.half.as_ref().expect("the half is there until the sender is dropped").as_ref()
    }

    /// libc's `send` would add two atomic steps, for cancelling threads.
    #[inline]
    fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.tcp().try_io(Interest::WRITABLE, || Ok(send(self.tcp(), bytes, SendFlags::empty())?))
    }

    /// What the socket does not take now goes when there is room.
    #[inline]
    fn send(self: Arc<Self>, bytes: &[u8]) {
        self.batched.store(0, Relaxed);
        let was_behind = self.is_behind.load(Relaxed);
        let sent = if was_behind { 0 } else { self.try_send(bytes).unwrap_or(0) };
        if sent < bytes.len() {
            self.is_behind.store(true, Relaxed);
            self.unsent.lock().extend_from_slice(&bytes[sent..]);
            if !was_behind {
                tokio::spawn(self.catch_up_when_there_is_room());
            }
        }
    }

    fn catch_up(&self) -> io::Result<()> {
        let unsent = &mut *self.unsent.lock();
        while !unsent.is_empty() {
            let sent = self.try_send(unsent)?;
            *unsent = unsent.split_off(sent);
        }
        self.is_behind.store(false, Relaxed);
        Ok(())
    }

    async fn catch_up_when_there_is_room(self: Arc<Self>) {
        let is_full = || self.catch_up().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let sending = async { while self.tcp().writable().await.is_ok() && is_full() {} };
        if tokio::time::timeout(SEND_TIMEOUT, sending).await.is_err() {
            // The writer hears of this at its next write.
            let _ = socket2::SockRef::from(self.tcp()).shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Sender {
    /// A half ends the stream cleanly when dropped, which would hide a reset.
    fn drop(&mut self) {
        if let Some(half) = self.half.take() {
            half.forget();
        }
    }
}

impl AsyncRead for BatchedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(cx, buffer)
    }
}

impl AsyncWrite for BatchedSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        let batched = self.sender.batched.load(Relaxed) + length;
        if batched > MOST_BATCHED || self.sender.is_behind.load(Relaxed) {
            return self.poll_directly(cx, |tcp| tcp.try_write_vectored(slices));
        }
        self.sender.batched.store(batched, Relaxed);
        ACTIVITY.set(activity() + 1);
        BATCHES.with_borrow_mut(|batches| {
            if batches.iter().all(|batch| batch.writes.is_empty()) {
                tokio::spawn(async { BATCHES.with_borrow_mut(|it| it.iter_mut().for_each(Batch::send)) });
            }
            batches[self.side as usize].add(&self.sender, slices, length);
        });
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// What is in the batch needs nothing more from the writer.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_directly(cx, |tcp| socket2::SockRef::from(tcp).shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn pair() -> (BatchedSocket, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (BatchedSocket::new(near, OpenFile::count(), Side::Client), listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn writes_of_every_size_arrive_in_order_through_a_full_socket_and_a_drop() {
        let (mut near, mut far) = pair().await;
        let mut random = fastrand::Rng::with_seed(1);
        let sent: Vec<u8> = (0..20_000_000u32).map(|at| (at % 251) as u8).collect();
        let write = async {
            let mut rest = &sent[..];
            while let Some(piece) = rest.split_off(..random.usize(1..6000)) {
                near.write_all(piece).await.unwrap();
            }
            near.write_all(rest).await.unwrap();
            drop(near);
        };
        let mut received = Vec::new();
        tokio::join!(write, far.read_to_end(&mut received)).1.unwrap();
        assert!(received == sent);
    }

    #[tokio::test]
    async fn a_writer_hears_that_its_peer_is_gone() {
        let (mut near, far) = pair().await;
        drop(far);
        let writing = async {
            while near.write_all(b"x").await.is_ok() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), writing).await.unwrap();
    }
}
