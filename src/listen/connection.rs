//! One connection from accept to close.
//!
//! Most open connections are doing nothing, and hyper keeps two buffers for each. So an HTTP/1
//! connection that rests for a beat is parked: hyper is dropped, and made anew at the next byte.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use http::StatusCode;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::tokio::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;

use super::activity::{Patience, Verdict};
use super::exchange::{Exchanges, Session};
use super::gate::Ticket;
use super::head::Refusal;
use super::wire::{Stream, Wire};
use super::{Handler, OnRefusal, Peer, Pulse, http2_stream, limits, proxy_protocol, socket};
use crate::capacity::chargeable;
use crate::capacity::files::OpenFile;
use crate::outbox::{Side, Socket};

const SLOW_HEAD: Refusal = Refusal(StatusCode::REQUEST_TIMEOUT, "The request's head took over 10 s.");

/// A connection that the gate let in, on its way to a worker.
pub struct Arrival<S = TcpStream> {
    pub(super) socket: S,
    pub(super) file: OpenFile,
    pub(super) address: IpAddr,
    /// Its listener's place in the gate's rules.
    pub(super) entrance: usize,
    pub(super) ticket: Ticket,
}

impl<S> Arrival<S> {
    /// The worker that had the fewest connections.
    pub fn worker(&self) -> usize {
        self.ticket.worker
    }

    /// For moving the socket from one runtime to another.
    pub fn convert<T>(self, convert: fn(S) -> io::Result<T>) -> io::Result<Arrival<T>> {
        Ok(Arrival {
            socket: convert(self.socket)?,
            file: self.file,
            address: self.address,
            entrance: self.entrance,
            ticket: self.ticket,
        })
    }
}

/// Serves requests with the handler that `handler_for` makes, until the connection ends.
pub async fn serve<H: Handler>(
    arrival: Arrival,
    pulse: Rc<Pulse>,
    on_refusal: OnRefusal,
    handler_for: impl FnOnce(Peer) -> H,
) {
    let (stream, peer, ticket) = match Box::pin(greet(arrival, &on_refusal)).await {
        Ok(greeted) => greeted,
        Err(cause) => return tracing::debug!(%cause, "a connection ended before its first request"),
    };
    let is_http2 = matches!(&stream, Either::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2"));
    let rules = ticket.rules();
    let session = Session::new(pulse, on_refusal, chargeable(&rules.clients, peer.address));
    let wire = Wire::new(stream, session.activity.clone(), ticket);
    let exchanges = Exchanges { handler: RefCell::new(handler_for(peer)), session: session.clone() };
    let mut watch = Watch {
        session,
        patience: Patience::new(rules.idle_timeout),
        keeps_case: rules.preserve_header_case,
    };
    drop(rules);
    if is_http2 {
        return Box::pin(watch.serve_http2(wire, exchanges)).await;
    }
    // TLS may hold a request already, of which the socket would say nothing.
    let (mut parked, mut has_input) = ((wire, exchanges), peer.tls);
    while has_input || watch.await_input(&parked.0).await {
        let pulse = watch.session.pulse.clone();
        match pulse.while_awake(Box::pin(watch.serve_http1(parked.0, parked.1))).await {
            Some(again) => parked = again,
            None => return,
        }
        has_input = !parked.0.unread().is_empty();
    }
}

/// Reads the PROXY header and completes TLS, where the listener has them.
async fn greet(arrival: Arrival, on_refusal: &OnRefusal) -> io::Result<(Stream, Peer, Ticket)> {
    let Arrival { mut socket, file, mut address, entrance, mut ticket } = arrival;
    let rules = ticket.rules();
    let entrance = &rules.entrances[entrance];
    let tls = entrance.tls.is_some();
    let greeting = async {
        if entrance.proxy_protocol {
            address = proxy_protocol::read(&mut socket).await?.unwrap_or(address);
            if let Err(refusal) = ticket.count_client(address) {
                on_refusal(refusal.0);
                if !tls {
                    socket::turn_away(socket, file, address, refusal);
                }
                return Err(io::Error::other(refusal.1));
            }
        }
        let socket = Socket::new(socket, file, Side::Client);
        Ok(match &entrance.tls {
            Some(acceptor) => Either::Right(Box::new(Box::pin(acceptor.accept(socket)).await?)),
            None => Either::Left(socket),
        })
    };
    let stream = timeout(limits::HANDSHAKE, greeting).await??;
    Ok((stream, Peer { address, tls }, ticket))
}

struct Watch {
    session: Rc<Session>,
    patience: Patience,
    keeps_case: bool,
}

impl Watch {
    /// The output of `work`, or else the verdict at the next beat.
    async fn until_beat<F: Future + Unpin>(&mut self, mut work: F) -> Result<F::Output, Verdict> {
        let mut beat = pin!(self.session.pulse.next());
        poll_fn(|cx| match work.poll_unpin(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => beat.as_mut().poll(cx).map(|now| {
                Err(if self.session.pulse.is_stopped() {
                    Verdict::Stopped
                } else {
                    self.patience.judge(&self.session.activity, now)
                })
            }),
        })
        .await
    }

    fn should_close(&self, verdict: Verdict) -> bool {
        matches!(verdict, Verdict::IdleTooLong | Verdict::Stopped)
            || (verdict == Verdict::Resting && self.session.pulse.is_draining())
    }

    /// False if the connection should close instead.
    async fn await_input(&mut self, wire: &Wire) -> bool {
        loop {
            match self.until_beat(poll_fn(|cx| wire.tcp().poll_read_ready(cx))).await {
                Ok(ready) => return ready.is_ok(),
                Err(verdict) if self.should_close(verdict) => return false,
                Err(_) => {}
            }
        }
    }

    /// Returns the parts if the connection is parked rather than finished.
    async fn serve_http1<H: Handler>(
        &mut self,
        wire: Wire,
        exchanges: Exchanges<H>,
    ) -> Option<(Wire, Exchanges<H>)> {
        let activity = self.session.activity.clone();
        let mut connection = http1::Builder::new()
            .max_header_size(limits::HEAD_BYTES)
            .max_buf_size(limits::BUFFER_BYTES)
            .header_read_timeout(None)
            .preserve_header_case(self.keeps_case)
            // The wire watches for a hang-up. hyper would allocate a read buffer each request to do so.
            .half_close(true)
            .serve_connection(TokioIo::new(wire), exchanges)
            .with_upgrades();
        let mut is_between_messages = false;
        let ending = loop {
            match self.until_beat(&mut connection).await {
                Err(Verdict::Busy) => {}
                Err(verdict @ (Verdict::Resting | Verdict::SlowHead)) => {
                    // Only hyper knows that it is between messages. If so, it finishes at once.
                    Pin::new(&mut connection).graceful_shutdown();
                    activity.parking.set(true);
                    let polled = poll_fn(|cx| Poll::Ready(connection.poll_unpin(cx))).await;
                    activity.parking.set(false);
                    is_between_messages = matches!(polled, Poll::Ready(Ok(())));
                    if polled.is_ready() || verdict == Verdict::SlowHead {
                        break Err(verdict);
                    }
                }
                ending => break ending,
            }
        };
        // There are no parts after an upgrade: the tunnel has them.
        let http1::Parts { io, read_buf, service, .. } = connection.into_parts()?;
        let mut wire = io.into_inner();
        wire.put_back(&read_buf);
        drop(read_buf);
        let has_input = !wire.unread().is_empty();
        // What looked like the start of a head may have been the end of a discarded body.
        if is_between_messages && (!has_input || matches!(ending, Err(Verdict::Resting))) {
            activity.head_begun.set(has_input);
            return (!self.should_close(Verdict::Resting)).then_some((wire, service));
        }
        match ending {
            Err(Verdict::SlowHead) => {
                (self.session.on_refusal)(SLOW_HEAD.0);
                Box::pin(wire.close_with(&SLOW_HEAD.to_http1())).await;
            }
            Ok(Err(error)) if error.is_parse_version_h2() => Box::pin(self.serve_http2(wire, service)).await,
            Ok(Err(error)) if error.is_parse() => {
                // hyper has answered already.
                (self.session.on_refusal)(match error.is_parse_too_large() {
                    true => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                    false => StatusCode::BAD_REQUEST,
                });
                Box::pin(wire.close_with(b"")).await;
            }
            Ok(Ok(())) if activity.had_body.get() || has_input => Box::pin(wire.close_with(b"")).await,
            Ok(Err(_)) | Err(Verdict::Stopped) if activity.unframed.get() => reset(&wire),
            Err(Verdict::StalledReader) => reset(&wire),
            _ => {}
        }
        None
    }

    async fn serve_http2<H: Handler>(&mut self, wire: Wire, exchanges: Exchanges<H>) {
        self.session.activity.opaque.set(true);
        self.session.activity.head_begun.set(false);
        let mut connection = http2::Builder::new(http2_stream::Executor(self.session.clone()))
            .max_concurrent_streams(limits::HTTP2_STREAMS)
            .max_pending_accept_reset_streams(limits::HTTP2_EARLY_RESETS)
            .max_header_list_size(limits::HEAD_BYTES as u32)
            .initial_stream_window_size(limits::HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(limits::HTTP2_CONNECTION_WINDOW)
            .max_send_buf_size(limits::BUFFER_BYTES)
            .serve_connection(TokioIo::new(wire), exchanges);
        let mut said_goodbye = false;
        while let Err(verdict) = self.until_beat(&mut connection).await {
            if matches!(verdict, Verdict::StalledReader | Verdict::Stopped)
                || (said_goodbye && verdict == Verdict::IdleTooLong)
            {
                return;
            }
            if !said_goodbye && (verdict == Verdict::IdleTooLong || self.session.pulse.is_draining()) {
                Pin::new(&mut connection).graceful_shutdown();
                said_goodbye = true;
            }
        }
    }
}

/// Makes the coming close a reset, which no client takes for the end of a response.
fn reset(wire: &Wire) {
    let _ = socket2::SockRef::from(wire.tcp()).set_linger(Some(Duration::ZERO));
}
