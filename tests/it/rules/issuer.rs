//! An identity provider for tests. It signs with the `openssl` program, which shares no code with
//! what verifies.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

pub const SECRET: &str = "a secret for tests that is longer than 32 bytes";
pub const ISSUER: &str = "https://id.example.com/";

fn openssl(words: &[&str], input: &[u8]) -> Vec<u8> {
    let mut command = Command::new("openssl");
    let mut child = command
        .args(words)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn encoded(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// `claims` go on top of the usual ones, and a null takes one away.
pub fn token(header: &Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let mut all = json!({"iss": ISSUER, "aud": "shop", "exp": now() + 3600}).as_object().unwrap().clone();
    all.extend(claims.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    let signed = format!("{}.{}", encoded(header.to_string()), encoded(Value::from(all).to_string()));
    format!("{signed}.{}", encoded(sign(signed.as_bytes())))
}

pub fn hmac(secret: &str, text: &[u8]) -> Vec<u8> {
    openssl(&["dgst", "-sha256", "-binary", "-hmac", secret], text)
}

pub fn hs256(claims: Value) -> String {
    token(&json!({"alg": "HS256"}), &claims, |text| hmac(SECRET, text))
}

/// A private key for one algorithm.
pub struct Signer {
    pub algorithm: &'static str,
    pub id: &'static str,
    folder: TempDir,
}

impl Signer {
    pub fn new(algorithm: &'static str, id: &'static str) -> Self {
        let kind: &[&str] = match algorithm {
            "ES256" => &["EC", "-pkeyopt", "ec_paramgen_curve:P-256"],
            "ES384" => &["EC", "-pkeyopt", "ec_paramgen_curve:P-384"],
            "EdDSA" => &["ED25519"],
            _ => &["RSA", "-pkeyopt", "rsa_keygen_bits:2048"],
        };
        let signer = Self { algorithm, id, folder: TempDir::new().unwrap() };
        openssl(&[&["genpkey", "-out", &signer.file("key"), "-algorithm"], kind].concat(), b"");
        signer
    }

    fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn public_pem(&self) -> String {
        String::from_utf8(openssl(&["pkey", "-pubout", "-in", &self.file("key")], b"")).unwrap()
    }

    /// The numbers of a public key stand at fixed places from the end of its DER.
    pub fn jwk(&self) -> Value {
        let der = openssl(&["pkey", "-pubout", "-outform", "DER", "-in", &self.file("key")], b"");
        let from_end = |start: usize, length| encoded(&der[der.len() - start..][..length]);
        let mut key = match self.algorithm {
            "ES256" => json!({"kty": "EC", "crv": "P-256", "x": from_end(64, 32), "y": from_end(32, 32)}),
            "ES384" => json!({"kty": "EC", "crv": "P-384", "x": from_end(96, 48), "y": from_end(48, 48)}),
            "EdDSA" => json!({"kty": "OKP", "crv": "Ed25519", "x": from_end(32, 32)}),
            _ => json!({"kty": "RSA", "n": from_end(261, 256), "e": "AQAB"}),
        };
        (key["kid"], key["alg"]) = (self.id.into(), self.algorithm.into());
        key
    }

    pub fn token(&self, claims: Value) -> String {
        self.token_as(self.algorithm, claims)
    }

    pub fn token_as(&self, algorithm: &str, claims: Value) -> String {
        token(&json!({"alg": algorithm, "kid": self.id}), &claims, |text| self.sign(algorithm, text))
    }

    fn sign(&self, algorithm: &str, text: &[u8]) -> Vec<u8> {
        let (key, hash) = (self.file("key"), format!("-sha{}", &algorithm[2..]));
        let digest = |options: &[&str]| openssl(&[&["dgst", &hash, "-sign", &key], options].concat(), text);
        match &algorithm[..2] {
            "RS" => digest(&[]),
            "PS" => digest(&["-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:digest"]),
            "ES" => fixed_width(&digest(&[]), if algorithm == "ES256" { 32 } else { 48 }),
            _ => {
                std::fs::write(self.file("text"), text).unwrap();
                openssl(&["pkeyutl", "-sign", "-rawin", "-inkey", &key, "-in", &self.file("text")], b"")
            }
        }
    }
}

/// The two integers of a DER signature, each in `width` bytes.
fn fixed_width(der: &[u8], width: usize) -> Vec<u8> {
    let (r, rest) = der[4..].split_at(der[3].into());
    let padded = |number: &[u8]| [&vec![0; width], number].concat()[number.len()..].to_vec();
    [padded(r), padded(&rest[2..])].concat()
}

/// Serves a JWKS over HTTPS until it is dropped.
pub struct Jwks {
    url: String,
    ca_file: PathBuf,
    /// `None` never answers.
    answer: Arc<Mutex<Option<String>>>,
    fetches: Arc<AtomicUsize>,
    _kept: (TempDir, JoinSet<()>),
}

impl Jwks {
    pub async fn start(signers: &[&Signer]) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let folder = TempDir::new().unwrap();
        let ca_file = folder.path().join("ca.pem");
        std::fs::write(&ca_file, identity.cert.pem()).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let tls = rustls::ServerConfig::builder_with_provider(tidegate::config::crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let tls = TlsAcceptor::from(Arc::new(
            tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap(),
        ));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/keys", listener.local_addr().unwrap());
        let mut jwks = Self {
            url,
            ca_file,
            answer: Arc::default(),
            fetches: Arc::default(),
            _kept: (folder, JoinSet::new()),
        };
        jwks.publish(signers);
        let (answer, fetches) = (jwks.answer.clone(), jwks.fetches.clone());
        jwks._kept.1.spawn(async move {
            let mut unanswered = Vec::new();
            while let Ok((socket, _)) = listener.accept().await {
                let Ok(stream) = tls.accept(socket).await else { continue };
                let mut lines = BufReader::new(stream).lines();
                while lines.next_line().await.is_ok_and(|line| line.is_some_and(|line| !line.is_empty())) {}
                let (mut stream, body) = (lines.into_inner(), answer.lock().clone());
                fetches.fetch_add(1, Relaxed);
                let Some(body) = body else {
                    unanswered.push(stream);
                    continue;
                };
                let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
                let _ = stream.write_all(response.as_bytes()).await;
                let _ = stream.shutdown().await;
            }
        });
        jwks
    }

    /// Beside their keys are some that must be passed over.
    pub fn set_of(signers: &[&Signer]) -> String {
        let mut keys =
            vec![json!({"kty": "unheard-of"}), json!({"kty": "oct", "kid": "shared", "k": encoded(SECRET)})];
        keys.extend(signers.iter().map(|signer| signer.jwk()));
        json!({"keys": keys}).to_string()
    }

    pub fn publish(&self, signers: &[&Signer]) {
        self.answer_with(Some(Self::set_of(signers)));
    }

    pub fn answer_with(&self, body: Option<String>) {
        *self.answer.lock() = body;
    }

    pub fn fetches(&self) -> usize {
        self.fetches.load(Relaxed)
    }

    /// The keys of a `jwt` entry that say where to fetch.
    pub fn source(&self) -> String {
        format!("jwks_url: '{}', ca_file: '{}'", self.url, self.ca_file.display())
    }

    pub fn entry(&self) -> String {
        format!("{{{}, issuer: '{ISSUER}', audience: shop}}", self.source())
    }
}
