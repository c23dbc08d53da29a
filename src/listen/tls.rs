//! A listener's certificates, chosen by the name that the client asks for.

use std::io;
use std::sync::Arc;

use anyhow::Context;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{Error, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::config::{Certificate, crypto_provider, read_pem};

pub fn acceptor(certificates: &[Certificate]) -> anyhow::Result<TlsAcceptor> {
    let provider = crypto_provider();
    let keys = certificates.iter().map(|files| {
        let (cert, key) = (files.cert.display(), files.key.display());
        load(files, &provider)
            .with_context(|| format!("cannot serve the certificate {cert} with the key {key}"))
    });
    let by_name = ByName(keys.collect::<anyhow::Result<_>>()?);
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(by_name));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    config.ticketer = ring::Ticketer::new()?;
    Ok(Arc::new(config).into())
}

fn load(files: &Certificate, provider: &CryptoProvider) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain =
        CertificateDer::pem_slice_iter(read_pem(&files.cert)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|it| !it.is_empty()).context("the first holds no whole PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(read_pem(&files.key)?.as_bytes())
        .ok()
        .context("the second holds no unencrypted PEM private key")?;
    // Reading the configuration has checked the pair, so the files must have changed since.
    CertifiedKey::from_der(chain, key, provider).ok().map(Arc::new).context("they are not a usable pair")
}

/// Puts a failed handshake with a client in a plain sentence.
pub fn in_words(cause: io::Error) -> io::Error {
    io::Error::other(match cause.get_ref().and_then(|it| it.downcast_ref()) {
        None => return cause,
        Some(Error::AlertReceived(_)) => "the client ended the handshake; it may not trust the certificate",
        Some(Error::InvalidMessage(_)) => "the client does not speak TLS",
        Some(Error::NoApplicationProtocol) => "the client offers neither HTTP/1 nor HTTP/2",
        Some(Error::PeerIncompatible(_)) => "the client offers no TLS version or cipher that is served",
        Some(_) => "the client's TLS handshake is invalid",
    })
}

#[derive(Debug)]
struct ByName(Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        let covering = name.and_then(|name| self.0.iter().find(|key| covers(key, &name).is_ok()));
        covering.or(self.0.first()).cloned()
    }
}

fn covers(key: &CertifiedKey, name: &ServerName<'_>) -> Result<(), Error> {
    rustls::client::verify_server_name(&ParsedCertificate::try_from(key.end_entity_cert()?)?, name)
}
