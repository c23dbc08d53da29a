//! The service that hyper calls. It checks each request's head before the handler sees it, and
//! records the request in the connection's [`Activity`] until its response has ended.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONNECTION, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use ipnet::IpNet;
use pin_project_lite::pin_project;
use tower::Service;

use super::activity::Activity;
use super::head::{self, Refusal};
use super::limits;
use super::ticker::Ticker;
use crate::capacity::{ByAddress, Held, STREAMS_PER_ADDRESS};

type BoxError = Box<dyn Error + Send + Sync>;

const AMBIGUOUS: Refusal =
    Refusal(StatusCode::BAD_REQUEST, "The request has both Content-Length and Transfer-Encoding.");

/// It has no body, which a client could refuse to read and so keep the stream.
const TOO_MANY_STREAMS: Refusal = Refusal(StatusCode::TOO_MANY_REQUESTS, "");

static STREAMS: ByAddress = ByAddress::new();

/// A tower service that is always ready and always answers.
pub trait Handler:
    Service<Request<Incoming>, Response = Response<Self::Body>, Error = Infallible> + 'static
{
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + 'static;
}

impl<S, B> Handler for S
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + 'static,
{
    type Body = B;
}

/// Is called with the status of each request or connection that is answered without its [`Handler`].
pub type OnRefusal = Rc<dyn Fn(StatusCode)>;

/// What the requests on one connection share.
pub struct Session {
    pub activity: Arc<Activity>,
    pub ticker: Rc<Ticker>,
    pub on_refusal: OnRefusal,
    /// Whether the request that was polled last waits for the service. If not, it waits for its client.
    pub polled_awaits_service: Cell<Option<bool>>,
    /// `None` for a trusted proxy.
    client: Option<IpNet>,
}

impl Session {
    pub fn new(ticker: Rc<Ticker>, on_refusal: OnRefusal, client: Option<IpNet>) -> Rc<Self> {
        let (activity, polled_awaits_service) = Default::default();
        Rc::new(Self { activity, ticker, on_refusal, polled_awaits_service, client })
    }
}

pub struct HyperService<H> {
    pub handler: RefCell<H>,
    pub session: Rc<Session>,
}

impl<H: Handler> hyper::service::Service<Request<Incoming>> for HyperService<H> {
    type Response = Response<TrackedBody<H::Body>>;
    type Error = Infallible;
    type Future = ResponseFuture<H::Future>;

    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        let activity = &self.session.activity;
        let has_body = !request.body().is_end_stream();
        activity.had_body.set(has_body);
        activity.unframed.set(request.version() == Version::HTTP_10);
        let is_http1 = request.version() != Version::HTTP_2;
        let mut in_flight = InFlight::begin(self.session.clone());
        let checked = if activity.ambiguous.get() && request.headers().contains_key(TRANSFER_ENCODING) {
            Err(AMBIGUOUS)
        } else {
            in_flight.charge_stream().and_then(|()| head::normalize(&mut request, has_body))
        };
        let source = match checked {
            Ok(()) => Source::Handled { future: self.handler.borrow_mut().call(request) },
            Err(refusal) => {
                (self.session.on_refusal)(refusal.0);
                Source::Refused { refusal }
            }
        };
        ResponseFuture { source, in_flight: Some(in_flight), is_http1 }
    }
}

/// Counts one request as in flight.
struct InFlight {
    session: Rc<Session>,
    awaits_service: bool,
    _stream: Option<Box<Held>>,
}

impl InFlight {
    fn begin(session: Rc<Session>) -> Self {
        session.activity.in_flight.add(1);
        session.activity.head_begun.set(false);
        let mut in_flight = Self { session, awaits_service: false, _stream: None };
        in_flight.await_service(true);
        in_flight
    }

    /// Counts the request against its address, if its connection has many in flight.
    fn charge_stream(&mut self) -> Result<(), Refusal> {
        if self.session.activity.in_flight.get() > limits::HTTP2_UNCOUNTED_STREAMS
            && let Some(client) = self.session.client
        {
            let held = STREAMS.take(client, STREAMS_PER_ADDRESS).ok_or(TOO_MANY_STREAMS)?;
            self._stream = Some(Box::new(held));
        }
        Ok(())
    }

    fn await_service(&mut self, awaits: bool) {
        let activity = &self.session.activity;
        activity.awaiting_service.add(i32::from(awaits) - i32::from(self.awaits_service));
        self.awaits_service = awaits;
        self.session.polled_awaits_service.set(Some(awaits));
        if !awaits {
            activity.moved.set(true);
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.await_service(false);
        self.session.activity.in_flight.add(-1);
    }
}

pin_project! {
    pub struct ResponseFuture<F> {
        #[pin]
        source: Source<F>,
        in_flight: Option<InFlight>,
        is_http1: bool,
    }
}

pin_project! {
    #[project = SourceProjection]
    enum Source<F> {
        Handled { #[pin] future: F },
        Refused { refusal: Refusal },
    }
}

impl<F: Future<Output = Result<Response<B>, Infallible>>, B: From<Bytes>> Future for ResponseFuture<F> {
    type Output = Result<Response<TrackedBody<B>>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (mut response, mut closes) = match this.source.project() {
            SourceProjection::Handled { future } => (ready!(future.poll(cx))?, false),
            SourceProjection::Refused { refusal } => (refusal.response().map(B::from), true),
        };
        let mut in_flight = this.in_flight.take();
        if let Some(in_flight) = &mut in_flight {
            in_flight.await_service(false);
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                in_flight.session.activity.opaque.set(true);
            } else {
                closes |= in_flight.session.ticker.draining.get();
            }
        }
        if closes && *this.is_http1 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(response.map(|body| TrackedBody { body, in_flight, failure: None })))
    }
}

pin_project! {
    pub struct TrackedBody<B> {
        #[pin]
        body: B,
        in_flight: Option<InFlight>,
        failure: Option<BoxError>,
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for TrackedBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.project();
        if let Some(failure) = this.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        let polled = this.body.poll_frame(cx).map_err(Into::into);
        if let Some(in_flight) = this.in_flight {
            in_flight.await_service(polled.is_pending());
        }
        if let Poll::Ready(Some(Err(failure))) = polled {
            // hyper discards its buffer on an error. A pause lets it send what did arrive.
            *this.failure = Some(failure);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
