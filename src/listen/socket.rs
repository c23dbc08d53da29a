//! A listening socket that outlives every error an accept can meet.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use super::head::Refusal;
use super::{Arrival, Gate, OnRefusal, wire};
use crate::capacity::ByAddress;
use crate::capacity::files::{self, OpenFile};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(10);
/// Short, since a connection that is being turned away still takes a file.
const TURN_AWAY_WITHIN: Duration = Duration::from_millis(500);

static BEING_TURNED_AWAY: ByAddress = ByAddress::new();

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
            let accepted = match files::any_spare() {
                true => self.socket.accept().await,
                false => Err(io::Error::other("the limit on open files is nearly reached")),
            };
            let (socket, address) = match accepted {
                Ok((socket, peer)) => (socket, peer.ip().to_canonical()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    // Clients wait in the backlog meanwhile.
                    self.warn("cannot accept connections for now", &error);
                    sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            let file = OpenFile::count();
            match gate.admit(entrance, address) {
                Ok(ticket) => return Arrival { socket, file, address, entrance, ticket },
                Err(refusal) => {
                    on_refusal(refusal.0);
                    self.warn("turning connections away", &refusal.1);
                    if !gate.is_tls(entrance) {
                        turn_away(socket, file, address, refusal);
                    }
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

/// Says why a clear-text connection is refused, unless its address has many such already.
pub(super) fn turn_away(mut socket: TcpStream, file: OpenFile, address: IpAddr, refusal: Refusal) {
    let Some(held) = BEING_TURNED_AWAY.take(address.into(), files::spare() / 4) else { return };
    tokio::task::spawn_local(async move {
        // Clients discard a response that comes before their request.
        let _ = timeout(TURN_AWAY_WITHIN, socket.peek(&mut [0])).await;
        let _ = timeout(TURN_AWAY_WITHIN, wire::linger(&mut socket, &refusal.to_http1())).await;
        drop((file, held));
    });
}
