//! A TCP stream whose small writes leave together with those of the worker's other connections.
//!
//! A write that wakes a sleeping peer costs half as much again, and the kernel's code and ours push
//! each other out of the processor's caches. So small writes wait in a batch until the tasks that
//! are ready have run, and are then sent back to back. There is no timer: on an idle worker the
//! batch leaves at once.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{SendFlags, send};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;

use crate::capacity::files::OpenFile;
use crate::prefetch::Prefetcher;

/// Past this, copying costs more than it saves, and the writer feels the peer's pace again.
const MOST_QUEUED: usize = 4096;
/// A connection keeps its buffer between writes of up to this size.
const MOST_KEPT: usize = 512;
/// How long queued bytes wait for a peer that does not read.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

thread_local! {
    static BATCH: RefCell<[Vec<Arc<Sender>>; 2]> = RefCell::default();
    static BATCHES_SENT: Cell<u64> = const { Cell::new(0) };
}

/// How many batches this thread has sent. It does not change while the thread serves nobody.
pub fn batches_sent() -> u64 {
    BATCHES_SENT.get()
}

/// Each side's writes are sent in a run of their own, so that its peers stay awake through it.
#[derive(Clone, Copy)]
pub enum Side {
    Upstream,
    Client,
}

pub struct BatchedSocket {
    reader: Prefetcher,
    sender: Arc<Sender>,
    side: Side,
}

/// Outlives its [`BatchedSocket`] for as long as bytes are queued.
struct Sender {
    /// Only `None` while it is dropped.
    half: Option<OwnedWriteHalf>,
    queue: Mutex<Queue>,
    _file: OpenFile,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    /// A write failed where nobody could be told. The next goes straight to the socket, to hear it.
    failed: bool,
}

impl BatchedSocket {
    pub fn new(stream: TcpStream, file: OpenFile, side: Side) -> Self {
        let (reader, half) = stream.into_split();
        Self {
            reader: Prefetcher::new(reader),
            sender: Arc::new(Sender { half: Some(half), queue: Mutex::default(), _file: file }),
            side,
        }
    }

    pub fn tcp(&self) -> &TcpStream {
        self.sender.tcp()
    }

    /// Ready if a read may find something.
    pub fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.reader.poll_readable(cx)
    }

    /// Runs `write` once the socket has taken everything that is queued.
    fn poll_after_queue<T>(
        &self,
        cx: &mut Context<'_>,
        mut write: impl FnMut(&TcpStream) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            match self.sender.send_queued().and_then(|()| write(self.tcp())) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(self.tcp().poll_write_ready(cx))?
                }
                done => return Poll::Ready(done),
            }
        }
    }
}

impl Sender {
    fn tcp(&self) -> &TcpStream {
        self.half.as_ref().expect("the half is there until the sender is dropped").as_ref()
    }

    #[inline]
    fn send_queued(&self) -> io::Result<()> {
        let (tcp, queue) = (self.tcp(), &mut *self.queue.lock());
        while !queue.bytes.is_empty() {
            // libc's `send` would add two atomic steps, for cancelling threads.
            match tcp.try_io(Interest::WRITABLE, || Ok(send(tcp, &queue.bytes, SendFlags::empty())?)) {
                Ok(sent) if sent == queue.bytes.len() && sent > MOST_KEPT => queue.bytes = Vec::new(),
                Ok(sent) => _ = queue.bytes.drain(..sent),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
                Err(error) => {
                    *queue = Queue { bytes: Vec::new(), failed: true };
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn is_blocked(&self) -> bool {
        self.send_queued().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    async fn send_when_there_is_room(self: Arc<Self>) {
        let sending = async { while self.tcp().writable().await.is_ok() && self.is_blocked() {} };
        if tokio::time::timeout(SEND_TIMEOUT, sending).await.is_err() {
            // The peer must never read later bytes in place of these.
            *self.queue.lock() = Queue { bytes: Vec::new(), failed: true };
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

fn add_to_batch(sender: Arc<Sender>, side: Side) {
    BATCH.with_borrow_mut(|batch| {
        if batch.iter().all(Vec::is_empty) {
            tokio::spawn(async { send_batch() });
        }
        batch[side as usize].push(sender);
    });
}

fn send_batch() {
    BATCHES_SENT.set(batches_sent() + 1);
    for sender in BATCH.take().into_iter().flatten().filter(|sender| sender.is_blocked()) {
        tokio::spawn(sender.send_when_there_is_room());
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
        let mut queue = self.sender.queue.lock();
        if queue.failed || queue.bytes.len() + length > MOST_QUEUED {
            drop(queue);
            return self.poll_after_queue(cx, |tcp| tcp.try_write_vectored(slices));
        }
        if queue.bytes.is_empty() {
            add_to_batch(self.sender.clone(), self.side);
        }
        queue.bytes.reserve(length);
        slices.iter().for_each(|slice| queue.bytes.extend_from_slice(slice));
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// What is queued needs nothing more from the writer.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_after_queue(cx, |tcp| socket2::SockRef::from(tcp).shutdown(Shutdown::Write))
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
