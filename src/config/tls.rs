//! What TLS towards clients, upstreams and Redis has in common.

use std::fmt::Debug;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::model::Certificate;
use super::text::text_file;

pub(super) const MAX_PEM_MIB: u64 = 16;

/// The names of rustls's errors, and what each means to the person who must mend it.
const PROBLEMS: [(&[&str], &str); 10] = [
    (
        &["InvalidCertificate(UnknownIssuer", "InvalidCertificate(BadSignature", "CaUsedAsEndEntity"],
        "the server's certificate is not trusted; put it, or the authority that signed it, in ca_file",
    ),
    (&["InvalidCertificate(Expired"], "the server's certificate has expired"),
    (&["InvalidCertificate(NotValidYet"], "the server's certificate is not valid yet; check the clocks"),
    (
        &["InvalidCertificate(NotValidForName"],
        "the server's certificate is for another name; its subjectAltName must hold the host in the URL",
    ),
    (&["InvalidCertificate(InvalidPurpose"], "the server's certificate is not meant for a server"),
    (&["InvalidCertificate("], "the server's certificate is malformed, or of a kind that is not supported"),
    (&["AlertReceived(CertificateRequired"], "the server requires a client certificate"),
    (
        &[
            "AlertReceived(UnknownCA",
            "AlertReceived(BadCertificate",
            "AlertReceived(Certificate",
            "AlertReceived(DecryptError",
        ],
        "the server does not accept the client certificate",
    ),
    (
        &["AlertReceived(", "PeerIncompatible("],
        "the server refused the handshake; it may want a client certificate, another name, or a TLS older than 1.2",
    ),
    (&["InvalidMessage("], "the server does not speak TLS on this port"),
];

/// Which servers to believe: those that a `ca_file` vouches for, or those that the system's authorities do.
#[derive(Debug)]
pub struct Trust {
    authorities: RootCertStore,
    /// The certificates in the `ca_file`. A server may present one of these itself.
    listed: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
struct Verifier {
    trust: Arc<Trust>,
    address: Option<IpAddr>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn read(ca_file: Option<&Path>) -> Result<Arc<Self>, String> {
        static SYSTEM: LazyLock<Arc<Trust>> = LazyLock::new(|| {
            let mut authorities = RootCertStore::empty();
            authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Arc::new(Trust { authorities, listed: Vec::new() })
        });
        let Some(file) = ca_file else { return Ok(SYSTEM.clone()) };
        let pem = read_pem(file).map_err(|why| why.to_string())?;
        Ok(Arc::new(Self { authorities: roots(&pem)?, listed: certificates(&pem)? }))
    }

    /// Settings for connecting to a server, which show `identity` if it asks. The server's certificate
    /// must be for the name that is dialled, or else for `address`.
    pub fn client_config(
        self: &Arc<Self>,
        identity: Option<&Certificate>,
        address: Option<IpAddr>,
    ) -> Result<ClientConfig, String> {
        let provider = crypto_provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|why| why.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                trust: self.clone(),
                address,
                algorithms,
            }));
        let Some(Certificate { cert, key }) = identity else { return Ok(builder.with_no_client_auth()) };
        let read =
            |file: &Path| read_pem(file).map_err(|why| format!("cannot read {}: {why}", file.display()));
        let chain = certificates(&read(cert)?).map_err(|why| format!("{}: {why}", cert.display()))?;
        let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
            .map_err(|_| format!("{} holds no private key", key.display()))?;
        builder
            .with_client_auth_cert(chain, secret)
            .map_err(|_| format!("{} is not the key of {}", key.display(), cert.display()))
    }
}

impl PartialEq for Trust {
    /// Only the system's trust lists nothing, and it is read once.
    fn eq(&self, other: &Self) -> bool {
        self.listed == other.listed
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (certificate, Trust { authorities, listed }) =
            (ParsedCertificate::try_from(presented)?, &*self.trust);
        match verify_server_cert_signed_by_trust_anchor(
            &certificate,
            authorities,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // A listed certificate needs no issuer, and may be marked as an authority, as `openssl req -x509`
            // marks it. Dates are checked before either of these, so it is known to be current.
            Err(Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature | CertificateError::Other(_),
            )) if listed.contains(presented) => {}
            result => result?,
        }
        if self.address.is_none_or(|address| verify_server_name(&certificate, &address.into()).is_err()) {
            verify_server_name(&certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// A plain sentence for an error that a TLS handshake with a server caused, or `None` for any other.
/// It goes by the debug text, because that is all that the Redis client keeps of an error.
pub fn tls_problem(error: &dyn Debug) -> Option<&'static str> {
    let text = format!("{error:?}");
    PROBLEMS.iter().find(|(names, _)| names.iter().any(|name| text.contains(name))).map(|(_, words)| *words)
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

pub fn read_pem(file: &Path) -> std::io::Result<String> {
    text_file(file, MAX_PEM_MIB)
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

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair, date_time_ymd};

    use super::*;

    fn template(years: [i32; 2], is_authority: bool) -> CertificateParams {
        let mut params = CertificateParams::new(["a.example".into(), "10.0.0.1".into()]).unwrap();
        [params.not_before, params.not_after] = years.map(|year| date_time_ymd(year, 1, 1));
        params.is_ca = if is_authority { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        params
    }

    fn self_signed(years: [i32; 2]) -> rcgen::Certificate {
        template(years, true).self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    fn issued(years: [i32; 2]) -> rcgen::Certificate {
        let issuer = Issuer::new(template(years, true), KeyPair::generate().unwrap());
        template(years, false).signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap()
    }

    fn verdict(
        presented: &rcgen::Certificate,
        listed: &rcgen::Certificate,
        name: &str,
        address: &str,
    ) -> String {
        let trust = Arc::new(Trust {
            authorities: roots(&listed.pem()).unwrap(),
            listed: vec![listed.der().clone()],
        });
        let algorithms = crypto_provider().signature_verification_algorithms;
        let verifier = Verifier { trust, address: address.parse().ok(), algorithms };
        let result = verifier.verify_server_cert(
            presented.der(),
            &[],
            &name.try_into().unwrap(),
            &[],
            UnixTime::now(),
        );
        result.map_or_else(|error| tls_problem(&error).unwrap(), |_| "accepted").into()
    }

    #[test]
    fn a_listed_certificate_is_trusted_for_its_names_and_dates_only() {
        for make in [self_signed, issued] {
            let [current, other, past, future] =
                [[2000, 3000], [2000, 3000], [2000, 2001], [2999, 3000]].map(make);
            for (presented, listed, name, address, expected) in [
                (&current, &current, "a.example", "", "accepted"),
                (&current, &current, "b.example", "10.0.0.1", "accepted"),
                (&current, &current, "b.example", "10.0.0.2", "another name"),
                (&current, &current, "b.example", "", "another name"),
                (&other, &current, "a.example", "10.0.0.1", "not trusted"),
                (&past, &past, "a.example", "", "has expired"),
                (&future, &future, "a.example", "", "not valid yet"),
            ] {
                let verdict = verdict(presented, listed, name, address);
                assert!(verdict.contains(expected), "{verdict} is not {expected}");
            }
        }
    }
}
