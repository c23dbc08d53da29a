//! The files that a configuration names. Each is read now, so that `check` finds a bad one.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use rustls::RootCertStore;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::config::Certificate;
use crate::config::error::Result;
use crate::config::vocabulary::CERTIFICATE;
use crate::config::yaml::Node;

const MAX_PEM_MIB: u64 = 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The text of a UTF-8 file, without its byte order mark.
pub fn text_file(path: &Path, max_mib: u64) -> io::Result<String> {
    let max_bytes = max_mib << 20;
    let mut bytes = Vec::new();
    if File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than {max_mib} MiB")));
    }
    if bytes.starts_with(BYTE_ORDER_MARK) {
        bytes.drain(..BYTE_ORDER_MARK.len());
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

pub struct Files {
    folder: PathBuf,
    sources: IndexSet<PathBuf>,
}

impl Files {
    pub fn beside(origin: &Path) -> Self {
        Self { folder: origin.parent().unwrap_or(Path::new("")).into(), sources: [origin.into()].into() }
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

    pub fn certificate(&mut self, node: &Node) -> Result<Certificate> {
        let fields = node.fields(&CERTIFICATE)?;
        let (cert, key) = (fields.require("cert")?, fields.require("key")?);
        let chain = self.certificates(cert)?;
        let secret = PrivateKeyDer::from_pem_slice(self.text(key, MAX_PEM_MIB)?.as_bytes())
            .map_err(|_| key.error("the file holds no private key; it must be PEM, with no passphrase"))?;
        match any_supported_type(&secret).and_then(|signer| CertifiedKey::new(chain, signer).keys_match()) {
            Ok(()) => Ok(Certificate { cert: self.path(cert)?, key: self.path(key)? }),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(key.error("this is not the key of the first certificate in `cert`"))
            }
            Err(why) => Err(node.error(format!("cannot serve with this certificate and key: {why}"))),
        }
    }

    pub fn authorities(&mut self, node: &Node) -> Result<PathBuf> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates(node)? {
            roots
                .add(certificate)
                .map_err(|why| node.error(format!("the file holds an unusable certificate: {why}")))?;
        }
        self.path(node)
    }

    fn certificates(&mut self, node: &Node) -> Result<Vec<CertificateDer<'static>>> {
        let pem = self.text(node, MAX_PEM_MIB)?;
        match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<std::result::Result<Vec<_>, _>>() {
            Ok(chain) if !chain.is_empty() => Ok(chain),
            _ => Err(node
                .error("the file holds no whole certificate; it must be PEM (-----BEGIN CERTIFICATE-----)")),
        }
    }
}
