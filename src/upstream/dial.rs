//! Opening a connection to a server, verified when it is TLS.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::endpoint::{Address, Endpoint};
use super::error::{Error, SetupError};
use crate::batched_socket::{BatchedSocket, Side};
use crate::capacity::files;
use crate::config::{self, Protocol, Trust};

pub type Socket = TokioIo<Either<BatchedSocket, Box<TlsStream<BatchedSocket>>>>;

pub struct Dialer {
    /// `None` when every server is clear text.
    tls: Option<(Arc<Trust>, TlsConnector)>,
    sockets: files::Group,
}

impl Dialer {
    pub fn new(config: &config::Upstream) -> Result<Self, SetupError> {
        if !config.servers.iter().any(|server| server.tls) {
            return Ok(Self { tls: None, sockets: files::Group::default() });
        }
        let error = |problem| SetupError { name: config.name.clone(), problem };
        let file = config.ca_file.as_deref();
        let trust = Trust::read(file).map_err(|cause| match file {
            Some(file) => error(format!("ca_file {}: {cause}", file.display())),
            None => error(cause),
        })?;
        let tls = Arc::new(trust.client_config(None, None).map_err(error)?);
        Ok(Self { tls: Some((trust, tls.into())), sockets: files::Group::default() })
    }

    pub fn trusts_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.tls.as_ref().map(|tls| &tls.0));
        ours == theirs
    }

    pub async fn dial(&self, endpoint: &Endpoint, protocol: Protocol) -> Result<Socket, Error> {
        let file = self.sockets.open().ok_or(Error::AtCapacity)?;
        let tcp = BatchedSocket::new(connect(&endpoint.address).await?, file, Side::Upstream);
        let Some((_, tls)) = self.tls.as_ref().filter(|_| endpoint.server.tls) else {
            return Ok(TokioIo::new(Either::Left(tcp)));
        };
        let name = ServerName::try_from(endpoint.server.host.clone()).map_err(io::Error::other)?;
        let alpn = match protocol {
            Protocol::Http1 => b"http/1.1".to_vec(),
            Protocol::Http2 => b"h2".to_vec(),
        };
        let stream = tls.with_alpn(vec![alpn]).connect(name, tcp).await?;
        Ok(TokioIo::new(Either::Right(Box::new(stream))))
    }
}

async fn connect(address: &Address) -> Result<TcpStream, Error> {
    match address {
        Address::Tcp(address) => {
            let tcp = TcpStream::connect(address).await.map_err(|cause| blame(cause, *address))?;
            tcp.set_nodelay(true)?;
            Ok(tcp)
        }
        // From here on it is only read, written and shut down, which is the same for any stream
        // socket. As one type, the two kinds cost no branch on each read.
        Address::Unix(path) => {
            let socket = OwnedFd::from(UnixStream::connect(path).await?.into_std()?);
            Ok(TcpStream::from_std(socket.into())?)
        }
    }
}

fn blame(cause: io::Error, server: SocketAddr) -> Error {
    let is_ours = match cause.kind() {
        // Either the local ports are used up, or this machine has no address of the server's kind.
        ErrorKind::AddrNotAvailable => has_route_to(server),
        ErrorKind::AddrInUse => true,
        _ => files::ran_out(&cause),
    };
    if is_ours { Error::AtCapacity } else { Error::Unreachable(cause) }
}

/// Connecting a UDP socket sends nothing, and needs no TCP port.
fn has_route_to(server: SocketAddr) -> bool {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(server)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_of_files_or_ports_is_ours_and_a_refusal_is_the_servers() {
        let is_servers = |cause| blame(cause, ([127, 0, 0, 1], 1).into()).is_servers_fault();
        assert!(!is_servers(io::Error::from_raw_os_error(24)));
        assert!(!is_servers(ErrorKind::AddrNotAvailable.into()));
        assert!(is_servers(ErrorKind::ConnectionRefused.into()));
    }
}
