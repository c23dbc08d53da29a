//! What TLS towards clients, upstreams and Redis has in common.

use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::text_file;

pub(super) const MAX_PEM_MIB: u64 = 16;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

pub fn read_pem(file: &Path) -> std::io::Result<String> {
    text_file(file, MAX_PEM_MIB)
}

/// The authorities in a `ca_file`.
pub fn read_roots(file: &Path) -> anyhow::Result<Arc<RootCertStore>> {
    roots(&read_pem(file)?).map(Arc::new).map_err(anyhow::Error::msg)
}

pub(super) fn roots(pem: &str) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem)? {
        roots.add(certificate).map_err(|why| format!("the file holds an unusable certificate: {why}"))?;
    }
    Ok(roots)
}

pub(super) fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err("the file holds no whole certificate; it must be PEM (-----BEGIN CERTIFICATE-----)"),
    }
}
