//! An HTTP/2 connection that knows how many more streams its server will take, so that long
//! streams lead to another connection rather than to a queue.

use std::cell::{Cell, RefCell};
use std::error::Error as _;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::HOST;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri, Version};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::tokio::TokioLocalExecutor;
use tokio::task::spawn_local;

use super::dial::Socket;
use super::error::Error;
use super::upload::RequestBody;

const MOST_STREAMS: usize = 1000;
const STREAM_WINDOW: u32 = 512 * 1024;
const MAX_HEAD: u32 = 64 * 1024;

type Driver = http2::Connection<Socket, RequestBody, TokioLocalExecutor>;

/// Each stream holds an `Rc` of its connection, as does the pool, so the count is the load.
pub struct Connection {
    sender: RefCell<SendRequest<RequestBody>>,
    driver: Rc<RefCell<Option<Driver>>>,
    /// Streams in flight may finish, but no more start.
    pub retired: Cell<bool>,
    /// How many sweeps in a row have found it without a stream.
    pub idle_sweeps: Cell<u32>,
}

impl Connection {
    pub async fn open(socket: Socket) -> io::Result<Rc<Self>> {
        let (sender, driver) = http2::Builder::new(TokioLocalExecutor::new())
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            // Room for every stream's window, so that slow readers cannot starve the rest.
            .initial_connection_window_size(STREAM_WINDOW * MOST_STREAMS as u32)
            .max_header_list_size(MAX_HEAD)
            .handshake(socket)
            .await
            .map_err(io::Error::other)?;
        let driver = Rc::new(RefCell::new(Some(driver)));
        let connection = Rc::new(Self {
            sender: RefCell::new(sender),
            driver: driver.clone(),
            retired: Cell::new(false),
            idle_sweeps: Cell::new(0),
        });
        spawn_local(poll_fn(move |cx| {
            let mut driver = driver.borrow_mut();
            if driver.as_mut().is_some_and(|it| it.poll_unpin(cx).is_pending()) {
                return Poll::Pending;
            }
            *driver = None;
            Poll::Ready(())
        }));
        // hyper has no event for the arrival of the server's settings.
        while connection.most_streams() == 0 {
            if !connection.is_open() {
                return Err(io::Error::other("the server does not speak HTTP/2"));
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(connection)
    }

    fn most_streams(&self) -> usize {
        let driver = self.driver.borrow();
        let allowed = driver.as_ref().map_or(0, Driver::current_max_send_streams);
        allowed.min(MOST_STREAMS)
    }

    pub fn streams(self: &Rc<Self>) -> usize {
        Rc::strong_count(self) - 1
    }

    pub fn is_open(&self) -> bool {
        !self.retired.get() && !self.sender.borrow().is_closed()
    }

    pub fn has_room(self: &Rc<Self>) -> bool {
        self.is_open() && self.streams() < self.most_streams()
    }

    pub fn send(
        &self,
        request: Request<RequestBody>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<RequestBody>>>> + use<> {
        self.idle_sweeps.set(0);
        self.sender.borrow_mut().try_send_request(request)
    }
}

/// The request as HTTP/2 carries it, with `Host` in the URI. The body moves to the copy.
pub fn copy_of(request: &mut Request<RequestBody>, tls: bool) -> Result<Request<RequestBody>, Error> {
    let mut copy = Request::new(std::mem::take(request.body_mut()));
    *copy.version_mut() = Version::HTTP_2;
    copy.method_mut().clone_from(request.method());
    copy.headers_mut().clone_from(request.headers());
    let host = copy.headers_mut().remove(HOST);
    let mut uri = request.uri().clone().into_parts();
    uri.scheme = Some(if tls { Scheme::HTTPS } else { Scheme::HTTP });
    uri.authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    *copy.uri_mut() = Uri::from_parts(uri).map_err(|_| Error::BadRequest)?;
    Ok(copy)
}

/// Whether the server promised that it did not act on the request (RFC 9113, section 8.7).
pub fn was_turned_away(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|it| it.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| {
        let is_graceful = cause.is_go_away() && cause.reason() == Some(h2::Reason::NO_ERROR);
        cause.is_remote() && (is_graceful || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}
