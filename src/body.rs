//! A response's body, and the reservation that lasts as long as it does.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::admission::Reservation;

pin_project! {
    /// A body passed on from `B`, or one of our own. Dropping it frees its concurrency slots.
    pub struct Body<B> {
        #[pin]
        passed: Option<B>,
        own: Bytes,
        reservation: Reservation,
    }
}

impl<B> From<Bytes> for Body<B> {
    fn from(own: Bytes) -> Self {
        Self { passed: None, own, reservation: Reservation::default() }
    }
}

impl<B> Body<B> {
    pub(crate) fn passed(body: B) -> Self {
        Self { passed: Some(body), ..Bytes::new().into() }
    }

    pub(crate) fn holding(self, reservation: Reservation) -> Self {
        Self { reservation, ..self }
    }
}

impl<B: http_body::Body<Data = Bytes>> http_body::Body for Body<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        match this.passed.as_pin_mut() {
            Some(body) => body.poll_frame(context),
            None if this.own.is_empty() => Poll::Ready(None),
            None => Poll::Ready(Some(Ok(Frame::data(std::mem::take(this.own))))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.passed.as_ref().map_or(self.own.is_empty(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let own = || SizeHint::with_exact(self.own.len() as u64);
        self.passed.as_ref().map_or_else(own, B::size_hint)
    }
}
