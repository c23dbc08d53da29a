//! A listening socket that outlives every error an accept can meet.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use super::head::Refusal;
use super::{Arrival, Gate, OnRefusal, wire};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(10);
/// Short, since a connection that is turned away counts against no limit.
const TURN_AWAY_WITHIN: Duration = Duration::from_millis(500);

pub struct Listener {
    socket: TcpListener,
    last_warning: Option<Instant>,
}

impl Listener {
    /// `[::]` takes IPv4 too, unless one of the `siblings` serves that on the same port.
    pub fn bind(address: SocketAddr, siblings: &[SocketAddr]) -> anyhow::Result<Self> {
        let only_v6 = siblings.iter().any(|it| it.is_ipv4() && it.port() == address.port());
        let socket = open(address, only_v6).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!("the port is already in use"),
            _ => error.into(),
        });
        Ok(Self {
            socket: socket.with_context(|| format!("cannot listen on {address}"))?,
            last_warning: None,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn into_inner(self) -> TcpListener {
        self.socket
    }

    /// The next connection that `gate` lets in by `entrance`, this listener's place in its rules.
    pub async fn accept(&mut self, gate: &Arc<Gate>, entrance: usize, on_refusal: &OnRefusal) -> Arrival {
        loop {
            let (socket, address) = match self.socket.accept().await {
                Ok((socket, peer)) => (socket, peer.ip().to_canonical()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    // Out of descriptors, most likely. Clients wait in the backlog meanwhile.
                    self.warn("cannot accept connections for now", &error);
                    sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            match gate.admit(entrance, address) {
                Ok(ticket) => return Arrival { socket, address, entrance, ticket },
                Err(refusal) => {
                    on_refusal(refusal.0);
                    self.warn("turning connections away", &refusal.1);
                    tokio::task::spawn_local(turn_away(socket, refusal, gate.is_tls(entrance)));
                }
            }
        }
    }

    fn warn(&mut self, message: &str, cause: &dyn std::fmt::Display) {
        if self.last_warning.is_none_or(|last| last.elapsed() >= WARN_EVERY) {
            self.last_warning = Some(Instant::now());
            tracing::warn!(%cause, "{message}");
        }
    }
}

fn open(address: SocketAddr, only_v6: bool) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    if address.is_ipv6() {
        SockRef::from(&socket).set_only_v6(only_v6)?;
    }
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these, which saves each of them the system calls.
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Says why, unless that would take a TLS handshake.
pub(super) async fn turn_away(mut socket: TcpStream, refusal: Refusal, tls: bool) {
    if !tls {
        // Clients discard a response that comes before their request.
        let _ = timeout(TURN_AWAY_WITHIN, socket.peek(&mut [0])).await;
        let _ = timeout(TURN_AWAY_WITHIN, wire::linger(&mut socket, &refusal.to_http1())).await;
    }
}
