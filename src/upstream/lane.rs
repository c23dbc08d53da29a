//! One worker's connections to one endpoint, and a single attempt at a request over one of them.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::ops::Deref;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::Either;
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{Request, Response, Version};
use tokio::time::{sleep, timeout};

use super::endpoint::Endpoint;
use super::sent_head::Head;
use super::upload::RequestBody;
use super::watchdog::Watchdog;
use super::{Error, ResponseBody, Upstream, http1, http2};
use crate::config::Protocol;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const MOST_IDLE_SWEEPS: u32 = 30;

pub struct Lane {
    pub upstream: Arc<Upstream>,
    pub endpoint: Arc<Endpoint>,
    /// The last used comes first off the end, so that a surplus ages out.
    #[expect(clippy::vec_box, reason = "a connection is large and moves with every request")]
    idle: RefCell<Vec<Box<http1::Connection>>>,
    shared: RefCell<Vec<Rc<http2::Connection>>>,
    /// Held while opening an HTTP/2 connection, which those who wait can then share.
    opening: tokio::sync::Mutex<()>,
    is_swept: Cell<bool>,
}

/// A lane in use by one request, which adds to the endpoint's load if `counted`.
pub struct Lease {
    lane: Rc<Lane>,
    counted: bool,
}

/// A connection that is ready for a request.
pub enum Link {
    Http1(Box<http1::Connection>),
    Http2(Rc<http2::Connection>, Watchdog),
}

pub struct Failure {
    pub error: Error,
    pub delivery: Delivery,
}

pub enum Delivery {
    /// Not a byte was written, and here is the request.
    Unsent(Box<Request<RequestBody>>),
    /// The server says that it did not act on it.
    TurnedAway,
    /// An HTTP/1.1 connection failed after it was written to. Here is the head that it carried.
    Unanswered(Box<Head>),
    Unknown,
}

impl Lane {
    pub fn new(upstream: Arc<Upstream>, endpoint: Arc<Endpoint>) -> Rc<Self> {
        Rc::new(Self {
            upstream,
            endpoint,
            idle: RefCell::default(),
            shared: RefCell::default(),
            opening: tokio::sync::Mutex::default(),
            is_swept: Cell::new(false),
        })
    }

    pub fn lease(self: Rc<Self>, counted: bool) -> Lease {
        if counted {
            self.endpoint.load.fetch_add(1, Relaxed);
        }
        Lease { lane: self, counted }
    }

    pub fn timeout(&self) -> Duration {
        self.upstream.config.timeout
    }

    pub fn reuse(&self, protocol: Protocol) -> Option<Link> {
        match protocol {
            Protocol::Http1 => self.idle.borrow_mut().pop().map(Link::Http1),
            Protocol::Http2 => {
                let shared = self.shared.borrow();
                let connection = shared.iter().find(|it| it.has_room())?.clone();
                Some(Link::Http2(connection, Watchdog::new(self.timeout())))
            }
        }
    }

    pub fn give_back(&self, mut connection: Box<http1::Connection>) {
        if connection.is_reusable() {
            self.idle.borrow_mut().push(connection);
        }
    }

    pub async fn connect(self: &Rc<Self>, protocol: Protocol) -> Result<Link, Error> {
        if !self.is_swept.replace(true) {
            tokio::task::spawn_local(sweep(Rc::downgrade(self)));
        }
        let opened = timeout(self.upstream.config.connect_timeout, self.open(protocol)).await;
        opened.unwrap_or_else(|late| Err(late.into())).map_err(Error::Unreachable)
    }

    async fn open(&self, protocol: Protocol) -> io::Result<Link> {
        let dial = self.upstream.dialer.dial(&self.endpoint, protocol);
        if protocol == Protocol::Http1 {
            let connection = http1::Connection::open(dial.await?, self.timeout()).await?;
            return Ok(Link::Http1(connection));
        }
        let _opening = self.opening.lock().await;
        if let Some(link) = self.reuse(protocol) {
            return Ok(link);
        }
        let connection = http2::Connection::open(dial.await?).await?;
        self.shared.borrow_mut().push(connection.clone());
        Ok(Link::Http2(connection, Watchdog::new(self.timeout())))
    }
}

/// Closes connections that the server has closed or that nobody has needed for a while.
async fn sweep(lane: Weak<Lane>) {
    loop {
        sleep(SWEEP_EVERY).await;
        let Some(lane) = lane.upgrade() else { return };
        lane.idle.borrow_mut().retain_mut(|connection| {
            connection.idle_sweeps += 1;
            connection.idle_sweeps <= MOST_IDLE_SWEEPS && connection.is_alive()
        });
        lane.shared.borrow_mut().retain(|connection| {
            let is_idle = connection.streams() == 0;
            connection.idle_sweeps.update(|sweeps| if is_idle { sweeps + 1 } else { 0 });
            connection.idle_sweeps.get() <= MOST_IDLE_SWEEPS && connection.is_open()
        });
    }
}

impl Deref for Lease {
    type Target = Rc<Lane>;

    fn deref(&self) -> &Rc<Lane> {
        &self.lane
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.counted {
            self.endpoint.load.fetch_sub(1, Relaxed);
        }
    }
}

impl Link {
    /// Polls `outcome`, which awaits something from this link, and keeps the link moving for it.
    pub fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut outcome: impl FnMut(&mut Context<'_>, &mut Watchdog) -> Poll<T>,
    ) -> Poll<T> {
        match self {
            Self::Http1(connection) => connection.drive(cx, outcome),
            Self::Http2(_, watchdog) => outcome(cx, watchdog),
        }
    }

    /// The request is queued at once, so that the future does not have to hold it.
    pub fn send(
        mut self,
        mut request: Request<RequestBody>,
        lane: Lease,
    ) -> impl Future<Output = Result<Response<ResponseBody>, Failure>> {
        let upload = request.body().upload.clone();
        if request.uri().authority().is_none() && !request.headers().contains_key(HOST) {
            request.headers_mut().insert(HOST, lane.endpoint.host());
        }
        let queued = match &mut self {
            Self::Http1(connection) => Ok(Either::Left(connection.send(request))),
            Self::Http2(connection, _) => http2::address(&mut request, lane.endpoint.server.tls)
                .map(|()| Either::Right(connection.send(request))),
        };
        async move {
            let fail = |error, delivery| Failure { error: upload.blame(error), delivery };
            let mut head = pin!(queued.map_err(|error| fail(error, Delivery::Unknown))?);
            let mut await_head = |cx: &mut Context<'_>, watchdog: &mut Watchdog| {
                if let Poll::Ready(head) = head.as_mut().poll(cx) {
                    watchdog.feed();
                    return Poll::Ready(Ok(head));
                }
                upload.poll_silence(cx, watchdog, lane.timeout(), false).map(Err)
            };
            let mut response = match poll_fn(|cx| self.drive(cx, &mut await_head)).await {
                Ok(Ok(response)) => response,
                Ok(Err(mut failed)) => {
                    let delivery = match failed.take_message() {
                        Some(request) => Delivery::Unsent(Box::new(request)),
                        None if http2::was_turned_away(failed.error()) => Delivery::TurnedAway,
                        None => match self {
                            Self::Http1(connection) => connection
                                .into_sent_head()
                                .map_or(Delivery::Unknown, |head| Delivery::Unanswered(Box::new(head))),
                            Self::Http2(..) => Delivery::Unknown,
                        },
                    };
                    return Err(fail(Error::Broken(failed.into_error()), delivery));
                }
                Err(silence) => {
                    // The whole connection may be dead, and nothing else would tell.
                    if let (Self::Http2(connection, _), Error::TimedOut) = (&self, &silence) {
                        connection.retire();
                    }
                    return Err(fail(silence, Delivery::Unknown));
                }
            };
            // An HTTP/1.0 server must not cost the client its keep-alive.
            *response.version_mut() = Version::HTTP_11;
            let is_unsized = http_body::Body::size_hint(response.body()).exact().is_none();
            if is_unsized && response.headers().contains_key(TRANSFER_ENCODING) {
                response.headers_mut().remove(CONTENT_LENGTH);
            }
            Ok(response.map(|body| ResponseBody::new(body, self, lane, upload)))
        }
    }
}
