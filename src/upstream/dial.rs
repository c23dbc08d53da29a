//! Opening a connection to a server, verified when it is TLS.

use std::io;
use std::sync::{Arc, LazyLock};

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::SetupError;
use super::endpoint::Endpoint;
use crate::config::{self, Protocol, crypto_provider, read_roots};
use crate::outbox::{self, Side};

pub type Socket = TokioIo<Either<outbox::Socket, Box<TlsStream<outbox::Socket>>>>;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub struct Dialer {
    /// `None` when every server is clear text.
    tls: Option<(Arc<RootCertStore>, TlsConnector)>,
}

impl Dialer {
    pub fn new(config: &config::Upstream) -> Result<Self, SetupError> {
        if !config.servers.iter().any(|server| server.tls) {
            return Ok(Self { tls: None });
        }
        let error = |problem| SetupError { name: config.name.clone(), problem };
        let roots = match &config.ca_file {
            Some(file) => {
                read_roots(file).map_err(|cause| error(format!("ca_file {}: {cause}", file.display())))?
            }
            None => SYSTEM_ROOTS.clone(),
        };
        let tls = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(|cause| error(cause.to_string()))?
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        Ok(Self { tls: Some((roots, Arc::new(tls).into())) })
    }

    pub fn trusts_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.tls.as_ref().map(|tls| &tls.0.roots));
        ours == theirs
    }

    pub async fn dial(&self, endpoint: &Endpoint, protocol: Protocol) -> io::Result<Socket> {
        let tcp = TcpStream::connect(endpoint.address).await?;
        tcp.set_nodelay(true)?;
        let tcp = outbox::Socket::new(tcp, Side::Upstream);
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
