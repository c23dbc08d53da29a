//! A listening socket that keeps accepting after any error.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{Instant, sleep};

use super::handshake::{Accepted, turn_away};
use super::registry::Registry;
use super::service::OnRefusal;
use crate::capacity::files::{self, OpenFile};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(10);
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

    /// Takes over a socket that is listening already.
    pub fn adopt(socket: std::net::TcpListener) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: TcpListener::from_std(socket)?, last_warning: None })
    }

    /// Another handle on the same socket, which keeps it open.
    pub fn duplicate(&self) -> io::Result<std::net::TcpListener> {
        SockRef::from(&self.socket).try_clone().map(Into::into)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn into_inner(self) -> TcpListener {
        self.socket
    }

    /// The next connection that is within the limits. `index` is this listener's place in `listen`.
    pub async fn accept(
        &mut self,
        registry: &Arc<Registry>,
        index: usize,
        on_refusal: &OnRefusal,
    ) -> Accepted {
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
            match registry.admit(index, address) {
                Ok(registration) => return Accepted { socket, file, address, listener: index, registration },
                Err(refusal) => {
                    on_refusal(refusal.0);
                    self.warn("turning connections away", &refusal.1);
                    if !registry.is_tls(index) {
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
