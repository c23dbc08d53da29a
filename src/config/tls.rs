//! What TLS towards clients, upstreams and Redis has in common.

use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// The authorities in a `ca_file`.
pub fn read_roots(file: &Path) -> anyhow::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    let text = std::fs::read_to_string(file)?;
    for certificate in CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes()) {
        roots.add(certificate?)?;
    }
    anyhow::ensure!(!roots.is_empty(), "it holds no PEM certificate");
    Ok(Arc::new(roots))
}
