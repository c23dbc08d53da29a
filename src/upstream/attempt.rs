//! A single attempt at a request, over a connection of either version.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use futures_util::future::Either;
use http::header::HOST;
use http::{Request, Response};
use hyper::client::conn::TrySendError;

use super::endpoint_pool::{Checkout, Connection};
use super::error::Error;
use super::response::ResponseBody;
use super::upload::RequestBody;
use super::watchdog::Watchdog;
use super::{framing, http2};

pub struct Failure {
    pub error: Error,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// Not a byte was written.
    Unsent,
    /// The server says that it did not act on it.
    TurnedAway,
    /// The connection failed after it was written to.
    Unanswered,
    /// It cannot be tried again.
    Lost,
}

impl Connection {
    /// Uses up the body of `request`. After a failure its head is whole, unless it is [`Delivery::Lost`].
    pub async fn send(
        mut self,
        request: &mut Request<RequestBody>,
        pool: Checkout,
    ) -> Result<Response<Box<ResponseBody>>, Failure> {
        let upload = request.body().upload.clone();
        let fail = |error, delivery| Failure { error: upload.blame(error), delivery };
        if !request.headers().contains_key(HOST) {
            request.headers_mut().insert(HOST, pool.endpoint.host());
        }
        // They hold the case of the field names, which a second attempt needs too.
        let extensions = request.extensions().clone();
        let mut head = pin!(match &mut self {
            Self::Http1(connection) => Either::Left(connection.send(request)),
            Self::Http2(connection, _) => {
                let copy = http2::copy_of(request, pool.endpoint.server.tls);
                Either::Right(connection.send(copy.map_err(|error| fail(error, Delivery::Lost))?))
            }
        });
        let mut await_head = |cx: &mut Context<'_>, watchdog: &mut Watchdog| {
            if let Poll::Ready(head) = head.as_mut().poll(cx) {
                watchdog.feed();
                return Poll::Ready(Ok(head));
            }
            upload.poll_silence(cx, watchdog, pool.timeout(), false).map(Err)
        };
        match poll_fn(|cx| self.drive(cx, &mut await_head)).await {
            Ok(Ok(mut response)) => {
                framing::repair(&mut response).map_err(|error| fail(error, Delivery::Lost))?;
                Ok(response.map(|body| ResponseBody::new(body, self, pool, upload)))
            }
            Ok(Err(mut failed)) => {
                let delivery = self.take_back(request, &mut failed);
                *request.extensions_mut() = extensions;
                Err(fail(Error::Broken(failed.into_error()), delivery))
            }
            Err(silence) => {
                // The whole connection may be dead, and a timeout is the only sign of that.
                if let (Self::Http2(connection, _), Error::TimedOut) = (&self, &silence) {
                    connection.retired.set(true);
                }
                Err(fail(silence, Delivery::Lost))
            }
        }
    }

    /// Says how far a request got, and restores its head, which HTTP/1.1 takes rather than copies.
    fn take_back(
        self,
        request: &mut Request<RequestBody>,
        failed: &mut TrySendError<Request<RequestBody>>,
    ) -> Delivery {
        let (head, delivery) = match (self, failed.take_message()) {
            (Self::Http2(..), Some(_)) => return Delivery::Unsent,
            (Self::Http2(..), None) if http2::was_turned_away(failed.error()) => return Delivery::TurnedAway,
            (Self::Http2(..), None) => return Delivery::Unanswered,
            (Self::Http1(_), Some(unsent)) => (Some(unsent), Delivery::Unsent),
            (Self::Http1(connection), None) => (connection.into_sent_head(), Delivery::Unanswered),
        };
        let Some(head) = head else { return Delivery::Lost };
        *request = head;
        delivery
    }
}
