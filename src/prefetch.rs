//! The reading half of a socket, which takes small messages as soon as they are announced.
//!
//! The kernel's code and ours push each other out of the processor's caches. So a read is not left to the
//! task that waits for it. It happens in the socket's waker, where the runtime reads all the sockets that
//! are ready back to back, before any task runs.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use parking_lot::Mutex;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::tcp::OwnedReadHalf;

/// Enough for most heads and small responses. More would be copied for little gain.
const MOST_FETCHED: usize = 2048;
/// hyper offers more room than this only after large reads, and a short head does not end a run of those.
const FIRST_BUFFER: usize = 8 * 1024;

pub struct Prefetcher {
    inbox: Arc<SharedInbox>,
    /// Fills the inbox.
    waker: Waker,
    /// The next read is likely to be large, and a fetch would only add a small one before it.
    is_streaming: bool,
}

struct SharedInbox(Mutex<Inbox>);

struct Inbox {
    /// `None` once the [`Prefetcher`] is dropped. The socket holds the waker, and would keep itself open.
    socket: Option<OwnedReadHalf>,
    bytes: Vec<u8>,
    /// The end of the stream, or an error, which the kernel tells only once.
    ending: Option<io::Result<()>>,
    task: Waker,
    /// The socket has the fetching waker, and has not used it yet.
    is_watched: bool,
}

impl Prefetcher {
    pub fn new(socket: OwnedReadHalf) -> Self {
        let inbox = Inbox {
            socket: Some(socket),
            bytes: Vec::new(),
            ending: None,
            task: Waker::noop().clone(),
            is_watched: false,
        };
        let inbox = Arc::new(SharedInbox(Mutex::new(inbox)));
        Self { waker: inbox.clone().into(), inbox, is_streaming: false }
    }

    /// Ready if a read may find something.
    pub fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inbox.0.lock().poll_readable(cx, self.fetching_waker())
    }

    fn fetching_waker(&self) -> Option<&Waker> {
        (!self.is_streaming).then_some(&self.waker)
    }
}

impl Inbox {
    fn poll_readable(
        &mut self,
        cx: &mut Context<'_>,
        fetching_waker: Option<&Waker>,
    ) -> Poll<io::Result<()>> {
        let Some(socket) = self.socket.as_ref().filter(|_| self.bytes.is_empty() && self.ending.is_none())
        else {
            return Poll::Ready(Ok(()));
        };
        let Some(waker) = fetching_waker else { return socket.as_ref().poll_read_ready(cx) };
        self.task.clone_from(cx.waker());
        if self.is_watched {
            return Poll::Pending;
        }
        let polled = socket.as_ref().poll_read_ready(&mut Context::from_waker(waker));
        self.is_watched = polled.is_pending();
        polled
    }

    fn fetch(&mut self) {
        let Self { socket: Some(socket), bytes, ending: ending @ None, .. } = self else { return };
        if !bytes.is_empty() {
            return;
        }
        let socket = socket.as_ref();
        let _ = socket.try_io(Interest::READABLE, || {
            match recv(socket, &mut [MaybeUninit::uninit(); MOST_FETCHED], RecvFlags::empty()) {
                Ok((([], _), _)) => *ending = Some(Ok(())),
                Ok(((read, room_left), _)) => {
                    bytes.extend_from_slice(read);
                    // A short read has emptied the socket. Saying so spares the read that would find out.
                    if !room_left.is_empty() {
                        return Err(ErrorKind::WouldBlock.into());
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error.into()),
                Err(error) => *ending = Some(Err(error.into())),
            }
            Ok(())
        });
    }
}

impl Wake for SharedInbox {
    fn wake(self: Arc<Self>) {
        let inbox = &mut *self.0.lock();
        inbox.is_watched = false;
        inbox.fetch();
        inbox.task.wake_by_ref();
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        let _socket = self.inbox.0.lock().socket.take();
    }
}

impl AsyncRead for Prefetcher {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let (inbox, before) = (&mut *this.inbox.0.lock(), buffer.filled().len());
        ready!(inbox.poll_readable(cx, this.fetching_waker()))?;
        // A large first read would make hyper grow its buffer before anything is known of the message.
        if !this.is_streaming {
            inbox.fetch();
        }
        if !inbox.bytes.is_empty() {
            let length = inbox.bytes.len().min(buffer.remaining());
            buffer.put_slice(&inbox.bytes[..length]);
            inbox.bytes = inbox.bytes[length..].into();
        } else if let Some(ending) = inbox.ending.take() {
            ending?;
        } else if let Some(socket) = &mut inbox.socket {
            ready!(Pin::new(socket).poll_read(cx, buffer))?;
        }
        this.is_streaming =
            buffer.filled().len() - before >= MOST_FETCHED || buffer.remaining() > FIRST_BUFFER;
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::time::Duration;

    use futures_util::future::poll_immediate;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    use tokio::task::yield_now;

    use super::*;

    /// The near end is waiting to read.
    async fn pair() -> (Prefetcher, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (near, writer) = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap().into_split();
        writer.forget();
        let mut near = Prefetcher::new(near);
        assert!(poll_immediate(near.read_u8()).await.is_none());
        (near, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn pieces_of_every_size_arrive_in_order_through_reads_of_every_size() {
        let (mut near, mut far) = pair().await;
        let (mut writes, mut reads) = (fastrand::Rng::with_seed(1), fastrand::Rng::with_seed(2));
        let sent: Vec<u8> = (0..3_000_000u32).map(|at| (at % 251) as u8).collect();
        let write = async {
            for piece in sent.chunk_by(|_, _| writes.usize(..MOST_FETCHED) > 0) {
                far.write_all(piece).await.unwrap();
                yield_now().await;
            }
            drop(far);
        };
        let read = async {
            let (mut received, mut buffer) = (Vec::new(), [0; 2 * MOST_FETCHED]);
            while let read @ 1.. = near.read(&mut buffer[..reads.usize(1..=2 * MOST_FETCHED)]).await.unwrap()
            {
                received.extend_from_slice(&buffer[..read]);
            }
            received
        };
        assert!(tokio::join!(write, read).1 == sent);
    }

    #[tokio::test]
    async fn what_was_fetched_counts_as_readable() {
        let (mut near, mut far) = pair().await;
        far.write_all(b"ab").await.unwrap();
        assert_eq!(near.read_u8().await.unwrap(), b'a');
        assert!(poll_immediate(poll_fn(|cx| near.poll_readable(cx))).await.is_some());
    }

    #[tokio::test]
    async fn a_reset_does_not_pass_for_the_end_of_the_stream() {
        let (mut near, far) = pair().await;
        socket2::SockRef::from(&far).set_linger(Some(Duration::ZERO)).unwrap();
        drop(far);
        assert_eq!(near.read(&mut [0]).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    }

    #[tokio::test]
    async fn dropping_it_while_it_waits_closes_the_socket() {
        let (near, mut far) = pair().await;
        drop(near);
        assert_eq!(far.read(&mut [0]).await.unwrap(), 0);
    }
}
