//! What is sent, how much of it, and to which replica.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use super::http1::{self, connect};
use super::http2;
use super::load::Load;
use super::logs;
use super::replica::Replica;

const EACH_ONCE: usize = usize::MAX;
const LOG_LINES: usize = 100_000;
const SOME_REFUSED: &[u16] = &[200, 429];
const TOKEN_SECRET: &str = "signs the tokens of the training load and nothing else";

/// For plain.yaml.
const PLAIN: [Load; 8] = [
    Load::new("/", 100_000, 50),
    Load::new("/", 5_000, 1).parallel(1),
    Load::new("/quiet/many?page=2", 40_000, EACH_ONCE),
    Load::new("/quiet/one", 15_000, EACH_ONCE).parallel(1),
    Load::new("/scarce", 80_000, 50).answered(SOME_REFUSED),
    Load::new("/large", 1_000, 50).parallel(8),
    Load::new("/", 200, 50).parallel(4).posting(1 << 20),
    Load::new("/", 5_000, 50).posting(500),
];

/// For features.yaml, each with a few busy clients and then with many quiet ones.
const FEATURES: [&str; 11] = [
    "/sliding_log",
    "/fixed_window",
    "/token_bucket",
    "/leaky_bucket",
    "/calendar",
    "/concurrency",
    "/count_status",
    "/several",
    "/edited/a%20b/../c?d=e",
    "/users/42/posts",
    "/en/images/a.png",
];

/// Sends `percent` of the full mix.
pub fn train(binary: &Path, redis: &str, percent: usize) -> Result<()> {
    let (folder, upstream) = (TempDir::new()?, format!("http://{}", http1::start_upstream()?));
    let start = |yaml, workers, redis, prefix| {
        let variables = [
            ("UPSTREAM", &*upstream),
            ("WORKERS", workers),
            ("REDIS", redis),
            ("PREFIX", prefix),
            ("SECRET", TOKEN_SECRET),
        ];
        Replica::start(binary, folder.path(), yaml, &variables)
    };
    let with_key = |client| format!("X-Api-Key: client-{client}");

    for (workers, redis, prefix, share) in
        [("1", redis, "a:", 100), ("2", redis, "b:", 20), ("2", "off", "c:", 10)]
    {
        let replica = start(include_str!("plain.yaml"), workers, redis, prefix)?;
        let [address] = replica.addresses()?;
        run(PLAIN, percent * share / 100, |load| http1::send(load, || connect(address), with_key))?;
        replica.stop()?;
    }

    let tls = issue_certificate(folder.path())?;
    let replica = start(include_str!("features.yaml"), "2", redis, "d:")?;
    let [plain, secure, envoy, forward_auth] = replica.addresses()?;
    let both = |path, requests| [Load::new(path, requests, 20), Load::new(path, requests / 2, EACH_ONCE)];
    let features = FEATURES.into_iter().flat_map(|path| both(path, 2_000));
    run(features, percent, |load| http1::send(load, || connect(plain), with_key))?;
    run(both("/token", 4_000), percent, |load| http1::send(load, || connect(plain), with_token))?;

    let large = Load::new("/large", 100, 20).parallel(4);
    let connect_tls = || {
        Ok(StreamOwned::new(ClientConnection::new(tls.clone(), "app.test".try_into()?)?, connect(secure)?))
    };
    run(both("/", 8_000).into_iter().chain([large]), percent, |load| {
        http1::send(load, connect_tls, with_key)
    })?;
    run(both("/", 8_000).into_iter().chain([large]), percent, |load| http2::send(load, plain))?;

    let refused = Load::new("scarce", 4_000, 20).answered(SOME_REFUSED);
    run(both("generous", 8_000).into_iter().chain([refused]), percent, |load| {
        http2::ask_as_envoy(load, envoy)
    })?;
    let asking = |client| format!("X-Forwarded-Method: GET\r\nX-Forwarded-Uri: /a\r\n{}", with_key(client));
    run(both("/", 4_000), percent, |load| http1::send(load, || connect(forward_auth), asking))?;
    replica.stop()?;

    logs::replay(binary, folder.path(), (LOG_LINES * percent / 100).max(1))
}

fn run(
    loads: impl IntoIterator<Item = Load>,
    percent: usize,
    send: impl Fn(Load) -> Result<()>,
) -> Result<()> {
    loads.into_iter().try_for_each(|load| send(load.scaled(percent)).with_context(|| format!("{load:?}")))
}

fn with_token(client: usize) -> String {
    let claims = format!(r#"{{"sub":"client-{client}","plan":"pro","exp":4102444800}}"#);
    let signed = [r#"{"alg":"HS256","typ":"JWT"}"#, &claims].map(|part| BASE64.encode(part)).join(".");
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, TOKEN_SECRET.as_bytes()), signed.as_bytes());
    format!("Authorization: Bearer {signed}.{}", BASE64.encode(signature))
}

/// Returns the settings of a client that trusts it.
fn issue_certificate(folder: &Path) -> Result<Arc<ClientConfig>> {
    let (issued, mut roots) =
        (rcgen::generate_simple_self_signed(["app.test".into()])?, RootCertStore::empty());
    fs::write(folder.join("app.crt"), issued.cert.pem())?;
    fs::write(folder.join("app.key"), issued.signing_key.serialize_pem())?;
    roots.add(issued.cert.der().clone())?;
    let config = ClientConfig::builder_with_provider(tidegate::config::crypto_provider());
    Ok(config
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth()
        .into())
}
