//! A request's body, which can be read ahead and still be forwarded as it came.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;

/// What was read ahead goes on in pieces of this size, so that a slow upstream shows its progress.
const PIECE_BYTES: usize = 64 * 1024;

pub type Next = Option<hyper::Result<Frame<Bytes>>>;

/// It is read ahead through a shared reference, as the request's head is borrowed meanwhile.
#[derive(Debug)]
pub struct ClientBody {
    /// `None` if the request came without a body.
    content: Option<Content>,
}

#[derive(Debug)]
struct Content {
    small_reads: SmallReads,
    parts: Mutex<Parts>,
}

#[derive(Debug)]
struct Parts {
    ahead: Option<Box<Ahead>>,
    rest: Incoming,
}

#[derive(Debug)]
struct Ahead {
    data: Bytes,
    /// What the client's stream gave after `data`, if it was asked.
    next: Option<Next>,
}

/// Asks a connection to read the body that it is receiving in small pieces, which takes less memory.
#[derive(Clone, Debug, Default)]
pub struct SmallReads(Arc<AtomicBool>);

impl SmallReads {
    pub fn is_on(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn set(&self, is_on: bool) {
        self.0.store(is_on, Relaxed);
    }
}

impl ClientBody {
    pub fn new(rest: Incoming, small_reads: &SmallReads) -> Self {
        let content = (!rest.is_end_stream()).then(|| Content {
            small_reads: small_reads.clone(),
            parts: Mutex::new(Parts { ahead: None, rest }),
        });
        Self { content }
    }

    /// For a body that is copied as it comes, and whose response may stay open for long.
    pub fn ask_for_small_reads(&self) {
        self.content.iter().for_each(|content| content.small_reads.set(true));
    }

    /// Takes the next frame. The caller must [`put_back`](Self::put_back) all that it takes.
    pub fn poll_ahead(&self, cx: &mut Context<'_>) -> Poll<Next> {
        let Some(content) = &self.content else { return Poll::Ready(None) };
        Pin::new(&mut content.parts.lock().rest).poll_frame(cx)
    }

    pub fn put_back(&self, data: Bytes, next: Option<Next>) {
        if let Some(content) = &self.content {
            content.parts.lock().ahead = Some(Box::new(Ahead { data, next }));
        }
    }
}

impl Body for ClientBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        let Some(content) = &mut self.get_mut().content else { return Poll::Ready(None) };
        let this = content.parts.get_mut();
        if let Some(ahead) = &mut this.ahead {
            let piece = ahead.data.split_to(ahead.data.len().min(PIECE_BYTES));
            if ahead.data.is_empty() {
                // Even an empty view would keep the whole buffer alive.
                ahead.data = Bytes::new();
            }
            if !piece.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            if matches!(ahead.next, Some(None)) {
                return Poll::Ready(None);
            }
            if let Some(next) = ahead.next.take() {
                return Poll::Ready(next);
            }
        }
        Pin::new(&mut this.rest).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        let Some(content) = &self.content else { return true };
        let this = content.parts.lock();
        match this.ahead.as_deref() {
            Some(Ahead { data, .. }) if !data.is_empty() => false,
            Some(Ahead { next: Some(next), .. }) => next.is_none(),
            _ => this.rest.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let Some(content) = &self.content else { return SizeHint::with_exact(0) };
        let this = content.parts.lock();
        let rest = this.rest.size_hint();
        let (Some(Ahead { data, next }), Some(unread)) = (this.ahead.as_deref(), rest.exact()) else {
            return rest;
        };
        let frame = next.iter().flatten().flatten().find_map(Frame::data_ref);
        SizeHint::with_exact((data.len() + frame.map_or(0, Bytes::len)) as u64 + unread)
    }
}
