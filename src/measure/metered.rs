//! A body or a socket whose bytes count towards a [`Transfer`], if its request has one.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::io::AsyncWrite;

use super::transfer::{Throttle, Transfer};

pub struct MeteredBody<B> {
    body: B,
    /// The throttle, and the part of the last frame that it has yet to let pass.
    meter: Option<Box<(Throttle, Bytes)>>,
}

pub struct MeteredWriter<W> {
    writer: W,
    throttle: Option<Throttle>,
}

impl<B> MeteredBody<B> {
    pub fn new(body: B, transfer: Option<&Rc<Transfer>>) -> Self {
        Self { body, meter: transfer.map(|transfer| Box::new((Throttle::new(transfer), Bytes::new()))) }
    }

    pub fn get_ref(&self) -> &B {
        &self.body
    }

    fn waiting(&self) -> u64 {
        self.meter.as_ref().map_or(0, |meter| meter.1.len() as u64)
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for MeteredBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { body, meter } = self.get_mut();
        let Some((throttle, rest)) = meter.as_deref_mut() else { return Pin::new(body).poll_frame(cx) };
        if rest.is_empty() {
            match ready!(Pin::new(body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(data)) => *rest = data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        }
        let allowed = ready!(throttle.poll_allow(cx, rest.len()));
        throttle.passed(allowed);
        Poll::Ready(Some(Ok(Frame::data(rest.split_to(allowed)))))
    }

    fn is_end_stream(&self) -> bool {
        self.waiting() == 0 && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint() + SizeHint::with_exact(self.waiting())
    }
}

impl<W> MeteredWriter<W> {
    pub fn new(writer: W, transfer: Option<&Rc<Transfer>>) -> Self {
        Self { writer, throttle: transfer.map(Throttle::new) }
    }
}

impl<W: AsyncWrite + Unpin> AsyncWrite for MeteredWriter<W> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { writer, throttle } = self.get_mut();
        let Some(throttle) = throttle else { return Pin::new(writer).poll_write(cx, bytes) };
        let allowed = ready!(throttle.poll_allow(cx, bytes.len()));
        let written = ready!(Pin::new(writer).poll_write(cx, &bytes[..allowed]))?;
        throttle.passed(written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(cx)
    }
}
