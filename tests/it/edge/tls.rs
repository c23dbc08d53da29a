//! TLS towards clients and towards upstreams.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Http2, forwarding_to};
use crate::support::{Echo, Proxy, closed_port, eventually};

/// Writes `STEM.crt` and `STEM.key` for `name`.
fn issue(folder: &Path, stem: &str, name: &str) {
    let issued = rcgen::generate_simple_self_signed([name.into()]).unwrap();
    fs::write(folder.join(format!("{stem}.crt")), format!("\u{feff}{}", issued.cert.pem())).unwrap();
    fs::write(folder.join(format!("{stem}.key")), issued.signing_key.serialize_pem()).unwrap();
}

/// Serves `a.crt` for 127.0.0.1 and `b.crt` for `*.b.test`.
async fn echo_behind_tls() -> (Echo, Proxy) {
    let (echo, folder) = (Echo::start().await, TempDir::new().unwrap());
    issue(folder.path(), "a", "127.0.0.1");
    issue(folder.path(), "b", "*.b.test");
    let listen =
        "listen: {address: 127.0.0.1:0, tls: [{cert: a.crt, key: a.key}, {cert: b.crt, key: b.key}]}";
    let proxy = Proxy::start_in(folder, &forwarding_to(&echo.url, listen)).await;
    (echo, proxy)
}

/// Asks for `name` and HTTP/2, trusting only the certificate that is now in `file`.
async fn connect(proxy: &Proxy, name: &'static str, file: &str) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    let pem = fs::read_to_string(proxy.path(file))?.replace('\u{feff}', "");
    roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(tidegate::config::crypto_provider());
    let mut config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    let socket = TcpStream::connect(proxy.address).await?;
    TlsConnector::from(Arc::new(config)).connect(name.try_into().unwrap(), socket).await
}

#[tokio::test]
async fn the_certificate_is_chosen_by_name_and_the_first_is_the_default() {
    let (_echo, proxy) = echo_behind_tls().await;
    for (name, file) in [("api.b.test", "b.crt"), ("127.0.0.1", "a.crt")] {
        let client = Http2::over(connect(&proxy, name, file).await.unwrap()).await;
        assert_eq!(client.get("/", &[]).await.json()["headers"]["x-forwarded-proto"][0], "https");
    }
}

#[tokio::test]
async fn a_renewed_certificate_is_served_and_open_connections_stay() {
    let (_echo, proxy) = echo_behind_tls().await;
    let open = Http2::over(connect(&proxy, "127.0.0.1", "a.crt").await.unwrap()).await;
    issue(&proxy.path(""), "a", "new.test");
    eventually("it is served", async || connect(&proxy, "new.test", "a.crt").await.is_ok()).await;
    assert_eq!(open.get("/", &[]).await.status, 200);
}

#[tokio::test]
async fn a_key_that_does_not_match_leaves_the_old_pair_serving() {
    let (_echo, proxy) = echo_behind_tls().await;
    fs::copy(proxy.path("b.key"), proxy.path("a.key")).unwrap();
    eventually("the reload fails", async || proxy.log().contains("reload failed")).await;
    assert!(proxy.log().contains("not the key of the first certificate"));
    connect(&proxy, "127.0.0.1", "a.crt").await.unwrap();
}

#[tokio::test]
async fn an_https_upstream_is_verified() {
    let (_echo, inner) = echo_behind_tls().await;
    let trusting = |file| format!("ca_file: {}", inner.path(file).display());
    for (options, status) in [
        (trusting("a.crt"), 200),
        (trusting("a.crt") + ", protocol: http2", 200),
        (trusting("b.crt"), 502),
        (String::new(), 502),
    ] {
        let upstream = format!("{{servers: https://{}, {options}}}", inner.address);
        let outer = Proxy::start(&forwarding_to(&upstream, "")).await;
        let reply = outer.request("POST", "/").body(vec![7; 500_000]).await;
        assert_eq!(reply.status, status, "{options}");
        assert_eq!(outer.log().contains("certificate is not trusted"), status == 502, "{options}");
    }
}

#[tokio::test]
async fn an_upstreams_certificate_may_be_its_own_authority() {
    let (folder, key) = (TempDir::new().unwrap(), rcgen::KeyPair::generate().unwrap());
    let mut certificate = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
    certificate.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    fs::write(folder.path().join("a.crt"), certificate.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(folder.path().join("a.key"), key.serialize_pem()).unwrap();
    let yaml =
        "listen: {address: 127.0.0.1:0, tls: {cert: a.crt, key: a.key}}\nroutes: {respond: {status: 200}}";
    let inner = Proxy::start_in(folder, yaml).await;
    let upstream =
        format!("{{servers: https://{}, ca_file: {}}}", inner.address, inner.path("a.crt").display());
    assert_eq!(Proxy::start(&forwarding_to(&upstream, "")).await.get("/").await.status, 200);
}

#[tokio::test]
async fn a_new_redis_authority_says_that_it_needs_a_restart() {
    let (folder, (redis, _reserved)) = (TempDir::new().unwrap(), closed_port());
    let authority = |name: &str| rcgen::generate_simple_self_signed([name.into()]).unwrap().cert.pem();
    fs::write(folder.path().join("ca.crt"), authority("old.test")).unwrap();
    let yaml = format!("redis: {{url: 'rediss://{redis}', ca_file: ca.crt}}\nroutes: {{respond: {{}}}}");
    let proxy = Proxy::start_in(folder, &yaml).await;
    proxy.reload(&yaml).await;
    assert!(!proxy.log().contains("needs a restart"));
    fs::write(proxy.path("ca.crt"), authority("new.test")).unwrap();
    eventually("it says so", async || proxy.log().contains("`redis.ca_file` needs a restart")).await;
}

#[tokio::test]
async fn a_certificates_expiry_is_a_metric_and_near_its_end_a_warning() {
    let expiring_in = |folder: &Path, days: u64| {
        let mut terms = rcgen::CertificateParams::new(["a.test".into()]).unwrap();
        let expiry = jiff::Timestamp::now().as_second() as u64 + days * 86_400;
        terms.not_after = rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(expiry);
        let key = rcgen::KeyPair::generate().unwrap();
        fs::write(folder.join("a.pem"), terms.self_signed(&key).unwrap().pem() + &key.serialize_pem())
            .unwrap();
        expiry as f64
    };
    let yaml = "listen: {address: 127.0.0.1:0, tls: {cert: a.pem, key: a.pem}}\nroutes: {respond: {}}";
    let metric = async |proxy: &Proxy| {
        proxy.metric("tidegate_certificate_expiry_timestamp_seconds", &[("cert", "a.pem")]).await
    };
    let folder = TempDir::new().unwrap();
    let expiry = expiring_in(folder.path(), 15);
    let proxy = Proxy::start_in(folder, yaml).await;
    assert_eq!((metric(&proxy).await, proxy.log().contains("renew")), (expiry, false));

    let expiry = expiring_in(&proxy.path(""), 13);
    proxy.reload(yaml).await;
    assert_eq!((metric(&proxy).await, proxy.log().contains("this certificate expires at")), (expiry, true));
}
