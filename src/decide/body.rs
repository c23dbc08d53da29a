//! The body of an answer.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{LocalBoxStream, StreamExt};
use http::HeaderMap;
use http_body::{Frame, SizeHint};

pub enum Body {
    Whole { data: Bytes, trailers: Option<HeaderMap> },
    Stream(LocalBoxStream<'static, Frame<Bytes>>),
}

impl From<Bytes> for Body {
    fn from(data: Bytes) -> Self {
        Self::Whole { data, trailers: None }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let frame = match self.get_mut() {
            Self::Whole { data, trailers } if data.is_empty() => {
                Poll::Ready(trailers.take().map(Frame::trailers))
            }
            Self::Whole { data, .. } => Poll::Ready(Some(Frame::data(std::mem::take(data)))),
            Self::Stream(frames) => frames.poll_next_unpin(context),
        };
        frame.map(|frame| frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole { data, trailers: None } if data.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole { data, trailers: None } => SizeHint::with_exact(data.len() as u64),
            _ => SizeHint::default(),
        }
    }
}
