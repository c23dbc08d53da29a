//! Redis behind TLS: whom we trust, and how we prove who we are.

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tempfile::TempDir;

use super::{admits, await_store, replica};
use crate::support::redis::{Redis, spare_port};
use crate::support::{Proxy, eventually};

/// The paths of a self-signed certificate and its key.
pub struct Identity {
    pub cert: String,
    key: String,
    _folder: TempDir,
}

impl Identity {
    /// `openssl req -x509` marks its certificates as authorities.
    pub fn new(name: &str) -> Self {
        let (folder, secret) = (TempDir::new().unwrap(), KeyPair::generate().unwrap());
        let mut params = CertificateParams::new([name.into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let [cert, key] = ["cert", "key"].map(|name| folder.path().join(name).display().to_string());
        std::fs::write(&cert, params.self_signed(&secret).unwrap().pem()).unwrap();
        std::fs::write(&key, secret.serialize_pem()).unwrap();
        Self { cert, key, _folder: folder }
    }

    /// A Redis that shows this certificate, and its TLS port.
    pub fn serve(&self, config: &str) -> (Redis, u16) {
        let (Self { cert, key, .. }, port) = (self, spare_port());
        (Redis::with(&format!("tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\n{config}")), port)
    }

    async fn trusted_by(&self, url: &str, options: &str) -> Proxy {
        let redis = format!("{{url: '{url}', ca_file: '{}', timeout: 2s, {options}}}", self.cert);
        replica(&redis, "rate: 2/hour, on_store_failure: deny").await
    }
}

async fn counts(proxy: Proxy) {
    await_store(&proxy, true).await;
    assert_eq!(admits(&proxy, 3, &proxy.admin.to_string()).await, 2);
}

async fn complains(proxy: Proxy, words: &str) {
    eventually(words, async || proxy.log().contains(words)).await;
    assert_eq!(proxy.metric("tidegate_store_up", &[]).await, 0.0);
}

#[tokio::test]
async fn the_certificate_in_the_ca_file_is_trusted_for_its_name_and_no_other_is() {
    let [ours, theirs] = ["127.0.0.1"; 2].map(Identity::new);
    let (_redis, port) = ours.serve("tls-auth-clients no");
    let url = format!("rediss://127.0.0.1:{port}");
    counts(ours.trusted_by(&url, "").await).await;
    complains(theirs.trusted_by(&url, "").await, "certificate is not trusted").await;
    complains(ours.trusted_by(&format!("rediss://localhost:{port}"), "").await, "for another name").await;
}

#[tokio::test]
async fn a_client_certificate_is_shown() {
    let [server, client] = ["127.0.0.1", "client"].map(Identity::new);
    let (_redis, port) = server.serve(&format!("tls-ca-cert-file {}", client.cert));
    let url = format!("rediss://127.0.0.1:{port}");
    counts(server.trusted_by(&url, &format!("cert: '{}', key: '{}'", client.cert, client.key)).await).await;
    complains(server.trusted_by(&url, "").await, "requires a client certificate").await;
}

#[tokio::test]
async fn a_cluster_may_announce_an_address_that_its_certificate_lacks() {
    let identity = Identity::new("localhost");
    let (redis, port) = identity.serve(&format!(
        "tls-auth-clients no\ntls-ca-cert-file {}\ncluster-enabled yes\ntls-cluster yes\ncluster-port {}\n\
         cluster-announce-ip 127.0.0.1",
        identity.cert,
        spare_port()
    ));
    redis.cli(&["cluster", "addslotsrange", "0", "16383"]);
    counts(identity.trusted_by(&format!("rediss-cluster://localhost:{port}"), "").await).await;
}
