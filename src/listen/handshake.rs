//! An accepted socket on its way to its first request: the PROXY header, TLS, or a refusal.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;

use super::client_io::{MaybeTls, linger};
use super::head::Refusal;
use super::registry::Registration;
use super::service::OnRefusal;
use super::tls::in_words;
use super::{limits, proxy_protocol};
use crate::batched_socket::{BatchedSocket, Side};
use crate::capacity::ByAddress;
use crate::capacity::files::{self, OpenFile};

/// Short, since a connection that is being turned away still takes a file.
const TURN_AWAY_WITHIN: Duration = Duration::from_millis(500);

static BEING_TURNED_AWAY: ByAddress = ByAddress::new();

/// The other end of a connection, or the client that its PROXY header named.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peer {
    pub address: IpAddr,
    pub tls: bool,
    /// Its listener's place in `listen`.
    pub listener: usize,
}

/// A connection that is within the limits, on its way to a worker.
pub struct Accepted<S = TcpStream> {
    pub(super) socket: S,
    pub(super) file: OpenFile,
    pub(super) address: IpAddr,
    /// Its listener's place in `listen`.
    pub listener: usize,
    pub(super) registration: Registration,
}

impl<S> Accepted<S> {
    /// The worker that had the fewest connections.
    pub fn worker(&self) -> usize {
        self.registration.worker
    }

    /// For moving the socket from one runtime to another.
    pub fn convert<T>(self, convert: fn(S) -> io::Result<T>) -> io::Result<Accepted<T>> {
        let Self { socket, file, address, listener, registration } = self;
        Ok(Accepted { socket: convert(socket)?, file, address, listener, registration })
    }
}

/// Reads the PROXY header and completes TLS, where the listener has them.
pub async fn handshake(
    accepted: Accepted,
    on_refusal: &OnRefusal,
) -> io::Result<(MaybeTls, Peer, Registration)> {
    let Accepted { mut socket, file, mut address, listener: index, mut registration } = accepted;
    let settings = registration.settings();
    let listener = &settings.listeners[index];
    let tls = listener.tls.is_some();
    let steps = async {
        if listener.proxy_protocol {
            address = proxy_protocol::read(&mut socket).await?.unwrap_or(address);
            if let Err(refusal) = registration.count_client(address) {
                on_refusal(refusal.0);
                if !tls {
                    turn_away(socket, file, address, refusal);
                }
                return Err(io::Error::other(refusal.1));
            }
        }
        let socket = BatchedSocket::new(socket, file, Side::Client);
        Ok(match &listener.tls {
            Some(acceptor) => {
                Either::Right(Box::new(Box::pin(acceptor.accept(socket)).await.map_err(in_words)?))
            }
            None => Either::Left(socket),
        })
    };
    let stream = timeout(limits::HANDSHAKE, steps).await??;
    Ok((stream, Peer { address, tls, listener: index }, registration))
}

/// Says why a clear-text connection is refused, unless its address has many such already.
pub fn turn_away(mut socket: TcpStream, file: OpenFile, address: IpAddr, refusal: Refusal) {
    let Some(held) = BEING_TURNED_AWAY.take(address.into(), files::spare() / 4) else { return };
    tokio::task::spawn_local(async move {
        // Clients discard a response that comes before their request.
        let _ = timeout(TURN_AWAY_WITHIN, socket.peek(&mut [0])).await;
        let _ = timeout(TURN_AWAY_WITHIN, linger(&mut socket, &refusal.to_http1())).await;
        drop((file, held));
    });
}
