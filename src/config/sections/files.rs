//! The files that a configuration names. Each is read now, so that `check` finds a bad one.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use jiff::{SignedDuration, Timestamp};
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use x509_cert::der::Decode;

use crate::config::declare::*;
use crate::config::model::Certificate;
use crate::config::text::text_file;
use crate::config::tls::{self, MAX_PEM_MIB};

const WARN_BEFORE_EXPIRY: SignedDuration = SignedDuration::from_hours(14 * 24);

pub struct Files {
    expiries: Vec<(Node, PathBuf, Timestamp)>,
    folder: PathBuf,
    sources: IndexSet<PathBuf>,
}

impl Files {
    pub fn beside(origin: &Path) -> Self {
        Self {
            expiries: Vec::new(),
            folder: origin.parent().unwrap_or(Path::new("")).into(),
            sources: [origin.into()].into(),
        }
    }

    /// When each certificate that was read expires. Warns of those that will soon, or have.
    pub fn expiries(&self, warnings: &mut Vec<ConfigError>) -> Vec<(PathBuf, Timestamp)> {
        let now = Timestamp::now();
        for (node, _, expiry) in
            self.expiries.iter().filter(|(.., expiry)| *expiry < now + WARN_BEFORE_EXPIRY)
        {
            let verb = if *expiry < now { "expired" } else { "expires" };
            warnings.push(node.error(format!("this certificate {verb} at {expiry}; renew it")));
        }
        self.expiries.iter().map(|(_, path, expiry)| (path.clone(), *expiry)).collect()
    }

    pub fn into_sources(self) -> Vec<PathBuf> {
        self.sources.into_iter().collect()
    }

    pub fn path(&self, node: &Node) -> Result<PathBuf> {
        match node.text()? {
            text if text.is_empty() || text.contains('\n') || text.contains("-----BEGIN") => {
                Err(node.error("expected the path of a file"))
            }
            text => Ok(self.folder.join(text)),
        }
    }

    pub fn text(&mut self, node: &Node, max_mib: u64) -> Result<String> {
        let path = self.path(node)?;
        let text = text_file(&path, max_mib).map_err(|why| {
            node.error(format!(
                "cannot read {}: {why} (a relative path starts from this file's folder)",
                path.display()
            ))
        })?;
        self.sources.insert(path);
        Ok(text)
    }

    pub fn certificate(&mut self, cert: &Field<Node>, key: &Field<Node>) -> Result<Certificate> {
        let (mapping, cert, key) = (&cert.mapping, cert.require()?, key.require()?);
        let chain = tls::certificates(&self.text(cert, MAX_PEM_MIB)?).map_err(|why| cert.error(why))?;
        if let Some(expiry) = chain.first().and_then(|own| expiry(own)) {
            self.expiries.push((cert.clone(), self.path(cert)?, expiry));
        }
        let secret = PrivateKeyDer::from_pem_slice(self.text(key, MAX_PEM_MIB)?.as_bytes())
            .map_err(|_| key.error("the file holds no private key; it must be PEM, with no passphrase"))?;
        match any_supported_type(&secret).and_then(|signer| CertifiedKey::new(chain, signer).keys_match()) {
            Ok(()) => Ok(Certificate { cert: self.path(cert)?, key: self.path(key)? }),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(key.error("this is not the key of the first certificate in `cert`"))
            }
            Err(rustls::Error::InvalidCertificate(_)) => Err(mapping.error(
                "cannot serve with this certificate: it is malformed, or is not X.509 version 3",
            )),
            Err(_) => Err(mapping.error(
                "cannot serve with this key: it is malformed, or is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519",
            )),
        }
    }

    pub fn authorities(&mut self, node: &Node) -> Result<PathBuf> {
        tls::roots(&self.text(node, MAX_PEM_MIB)?).map_err(|why| node.error(why))?;
        self.path(node)
    }
}

fn expiry(certificate: &[u8]) -> Option<Timestamp> {
    let parsed = x509_cert::Certificate::from_der(certificate).ok()?;
    let seconds = parsed.tbs_certificate().validity().not_after.to_unix_duration().as_secs();
    Timestamp::from_second(seconds.try_into().ok()?).ok()
}
