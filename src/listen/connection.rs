//! One connection from its first request to its close.
//!
//! Most open connections are doing nothing, and hyper keeps two buffers for each. So an HTTP/1
//! connection that is quiet for a tick is parked: hyper is dropped, and made anew at the next byte.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use http::StatusCode;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::tokio::TokioIo;
use tokio_util::either::Either;

use super::activity::ClientState::{self, Busy, IdleTooLong, Quiet, SlowHead, StalledReader, Stopped};
use super::activity::Timeouts;
use super::client_io::ClientIo;
use super::handshake::{Accepted, Peer, handshake};
use super::head::Refusal;
use super::service::{Handler, HyperService, OnRefusal, Session};
use super::ticker::Ticker;
use super::{http2_stream, limits};
use crate::capacity::chargeable;
use crate::client_body::SmallReads;

const SLOW_HEAD: Refusal = Refusal(StatusCode::REQUEST_TIMEOUT, "The request's head took over 10 s.");

/// Serves requests with the handler that `handler_for` makes, until the connection ends.
pub async fn serve<H: Handler>(
    accepted: Accepted,
    ticker: Rc<Ticker>,
    on_refusal: OnRefusal,
    handler_for: impl FnOnce(Peer, SmallReads) -> H,
) {
    let (stream, peer, registration) = match Box::pin(handshake(accepted, &on_refusal)).await {
        Ok(ready) => ready,
        Err(cause) => return tracing::debug!(%cause, "a connection ended before its first request"),
    };
    let is_http2 = matches!(&stream, Either::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2"));
    let settings = registration.settings();
    let session = Session::new(ticker, on_refusal, chargeable(&settings.clients, peer.address));
    let small_reads = SmallReads::default();
    let io = ClientIo::new(stream, session.activity.clone(), small_reads.clone(), registration);
    let service =
        HyperService { handler: RefCell::new(handler_for(peer, small_reads)), session: session.clone() };
    let timeouts = Timeouts::new(settings.idle_timeout);
    let mut driver = Driver { session, timeouts, keeps_case: settings.preserve_header_case };
    drop(settings);
    if is_http2 {
        return Box::pin(driver.serve_http2(io, service)).await;
    }
    // TLS may have buffered a request already, in which case the socket will not become readable.
    let (mut parked, mut has_input) = ((io, service), peer.tls);
    while has_input || driver.await_input(&parked.0).await {
        let ticker = driver.session.ticker.clone();
        match ticker.while_awake(Box::pin(driver.serve_http1(parked.0, parked.1))).await {
            Some(again) => parked = again,
            None => return,
        }
        has_input = !parked.0.unread().is_empty();
    }
}

struct Driver {
    session: Rc<Session>,
    timeouts: Timeouts,
    keeps_case: bool,
}

impl Driver {
    /// The output of `work`, or else the state at the next tick.
    async fn until_tick<F: Future + Unpin>(&mut self, mut work: F) -> Result<F::Output, ClientState> {
        let mut tick = pin!(self.session.ticker.next());
        poll_fn(|cx| match work.poll_unpin(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => tick.as_mut().poll(cx).map(|now| match self.session.ticker.stopped.get() {
                true => Err(Stopped),
                false => Err(self.timeouts.check(&self.session.activity, now)),
            }),
        })
        .await
    }

    fn should_close(&self, state: ClientState) -> bool {
        matches!(state, IdleTooLong | Stopped) || (state == Quiet && self.session.ticker.closes_idle.get())
    }

    /// False if the connection should close instead.
    async fn await_input(&mut self, io: &ClientIo) -> bool {
        loop {
            match self.until_tick(poll_fn(|cx| io.socket().poll_readable(cx))).await {
                Ok(ready) => return ready.is_ok(),
                Err(state) if self.should_close(state) => return false,
                Err(_) => {}
            }
        }
    }

    /// Returns the parts if the connection is parked rather than finished.
    async fn serve_http1<H: Handler>(
        &mut self,
        io: ClientIo,
        service: HyperService<H>,
    ) -> Option<(ClientIo, HyperService<H>)> {
        let activity = self.session.activity.clone();
        let mut connection = http1::Builder::new()
            .max_header_size(limits::HEAD_BYTES)
            .max_buf_size(limits::BUFFER_BYTES)
            .header_read_timeout(None)
            .preserve_header_case(self.keeps_case)
            // `ClientIo` watches for a hang-up. hyper would allocate a read buffer each request to do so.
            .half_close(true)
            .serve_connection(TokioIo::new(io), service)
            .with_upgrades();
        let mut is_between_messages = false;
        let ending = loop {
            match self.until_tick(&mut connection).await {
                Err(Busy) => {}
                Err(state @ (Quiet | SlowHead)) => {
                    // Only hyper knows that it is between messages. If so, it finishes at once.
                    Pin::new(&mut connection).graceful_shutdown();
                    activity.parking.set(true);
                    let polled = poll_fn(|cx| Poll::Ready(connection.poll_unpin(cx))).await;
                    activity.parking.set(false);
                    is_between_messages = matches!(polled, Poll::Ready(Ok(())));
                    if polled.is_ready() || state == SlowHead {
                        break Err(state);
                    }
                }
                ending => break ending,
            }
        };
        // There are no parts after an upgrade: the tunnel has them.
        let http1::Parts { io, read_buf, service, .. } = connection.into_parts()?;
        let mut io = io.into_inner();
        io.put_back(&read_buf);
        drop(read_buf);
        let has_input = !io.unread().is_empty();
        // What looked like the start of a head may have been the end of a discarded body.
        if is_between_messages && (!has_input || matches!(ending, Err(Quiet))) {
            activity.head_begun.set(has_input);
            return (!self.should_close(Quiet)).then_some((io, service));
        }
        match ending {
            Err(SlowHead) => {
                (self.session.on_refusal)(SLOW_HEAD.0);
                Box::pin(io.close_with(&SLOW_HEAD.to_http1())).await;
            }
            Ok(Err(error)) if error.is_parse_version_h2() => Box::pin(self.serve_http2(io, service)).await,
            Ok(Err(error)) if error.is_parse() => {
                // hyper has answered already.
                (self.session.on_refusal)(match error.is_parse_too_large() {
                    true => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                    false => StatusCode::BAD_REQUEST,
                });
                Box::pin(io.close_with(b"")).await;
            }
            Ok(Ok(())) if activity.had_body.get() || has_input => Box::pin(io.close_with(b"")).await,
            Ok(Err(_)) | Err(Stopped) if activity.unframed.get() => reset(&io),
            Err(StalledReader) => reset(&io),
            _ => {}
        }
        None
    }

    async fn serve_http2<H: Handler>(&mut self, io: ClientIo, service: HyperService<H>) {
        self.session.activity.opaque.set(true);
        self.session.activity.head_begun.set(false);
        let mut connection = http2::Builder::new(http2_stream::Executor(self.session.clone()))
            .max_concurrent_streams(limits::HTTP2_STREAMS)
            .max_pending_accept_reset_streams(limits::HTTP2_EARLY_RESETS)
            .max_header_list_size(limits::HEAD_BYTES as u32)
            .initial_stream_window_size(limits::HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(limits::HTTP2_CONNECTION_WINDOW)
            .max_send_buf_size(limits::BUFFER_BYTES)
            .serve_connection(TokioIo::new(io), service);
        let mut sent_goaway = false;
        while let Err(state) = self.until_tick(&mut connection).await {
            if matches!(state, StalledReader | Stopped) || (sent_goaway && state == IdleTooLong) {
                return;
            }
            if !sent_goaway && (state == IdleTooLong || self.session.ticker.draining.get()) {
                Pin::new(&mut connection).graceful_shutdown();
                sent_goaway = true;
            }
        }
    }
}

/// Makes the coming close a reset, which no client takes for the end of a response.
fn reset(io: &ClientIo) {
    let _ = socket2::SockRef::from(io.socket().tcp()).set_linger(Some(Duration::ZERO));
}
