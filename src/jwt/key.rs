//! The keys that verify tokens: from a JWKS, from PEM, or a secret.

use jsonwebtoken::jwk::{Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind};
use serde::Deserialize;

/// RFC 7518, 3.2. Anyone who holds one token can guess at a shorter secret offline.
const LEAST_SECRET_BYTES: usize = 32;
const LEAST_RSA_BYTES: usize = 2048 / 8;
/// A token that names no key is tried against each.
const MOST_KEYS: usize = 256;
const NO_KEY: &str = "holds no public key for RSA of 2048 bits or more, P-256, P-384 or Ed25519";

pub struct Key {
    /// Its `kid`. A key with none is tried whatever `kid` a token names.
    pub(super) id: Option<String>,
    pub(super) algorithms: Vec<Algorithm>,
    pub(super) material: DecodingKey,
}

impl Key {
    pub fn secret(secret: &str) -> Result<Self, &'static str> {
        if secret.contains("-----BEGIN") {
            return Err("this is PEM, not a secret; put a public key in a `key_file`");
        }
        let key = DecodingKey::from_secret(secret.as_bytes()).ok().and_then(Self::new);
        key.ok_or("a secret needs at least 32 bytes, or it can be guessed from any one token")
    }

    /// The keys of a JWKS, or of PEM public keys and certificates.
    pub fn all_in_file(text: &str) -> Result<Vec<Self>, &'static str> {
        if text.trim_start().starts_with('{') {
            return Self::all_in_jwks(text.as_bytes(), true);
        }
        if text.contains("PRIVATE KEY-----") {
            return Err("holds a private key; give only the public key");
        }
        let blocks = text.split("-----BEGIN").skip(1);
        let keys: Option<Vec<_>> =
            blocks.map(|block| Self::from_pem(&format!("-----BEGIN{block}"))).collect();
        keys.filter(|keys| !keys.is_empty()).ok_or(NO_KEY)
    }

    /// Passes over the keys that are of no use here, as RFC 7517 asks. A secret counts only if the
    /// set `is_private`.
    pub fn all_in_jwks(json: &[u8], is_private: bool) -> Result<Vec<Self>, &'static str> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }
        let set: Set =
            serde_json::from_slice(json).map_err(|_| "is not a JWKS: JSON with a list of `keys`")?;
        let keys = set.keys.iter().filter_map(|key| Self::from_jwk(&Jwk::deserialize(key).ok()?));
        match Vec::from_iter(keys.filter(|key| is_private || key.material.family() != AlgorithmFamily::Hmac))
        {
            keys if keys.is_empty() => Err(NO_KEY),
            keys if keys.len() > MOST_KEYS => Err("holds more than 256 keys"),
            keys => Ok(keys),
        }
    }

    fn from_pem(block: &str) -> Option<Self> {
        let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        readers.iter().find_map(|read| read(block.as_bytes()).ok()).and_then(Self::new)
    }

    fn from_jwk(jwk: &Jwk) -> Option<Self> {
        let about = &jwk.common;
        let signs = about.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature);
        let verifies = about.key_operations.as_ref().is_none_or(|all| all.contains(&KeyOperations::Verify));
        let mut key = Self { id: about.key_id.clone(), ..Self::new(DecodingKey::from_jwk(jwk).ok()?)? };
        if let Some(named) = about.key_algorithm {
            key.algorithms.retain(|&algorithm| named.to_string().parse() == Ok(algorithm));
        }
        (signs && verifies && !key.algorithms.is_empty()).then_some(key)
    }

    /// `None` if it is too short, or on a curve that is not supported.
    fn new(material: DecodingKey) -> Option<Self> {
        let (DecodingKeyKind::SecretOrDer(bytes) | DecodingKeyKind::RsaModulusExponent { n: bytes, .. }) =
            material.kind();
        let algorithms = match (material.family(), bytes.len()) {
            (family @ AlgorithmFamily::Hmac, LEAST_SECRET_BYTES..)
            | (family @ AlgorithmFamily::Rsa, LEAST_RSA_BYTES..) => family.algorithms().to_vec(),
            // A point is one byte and two coordinates.
            (AlgorithmFamily::Ec, 65) => vec![Algorithm::ES256],
            (AlgorithmFamily::Ec, 97) => vec![Algorithm::ES384],
            (AlgorithmFamily::Ed, 32) => vec![Algorithm::EdDSA],
            _ => return None,
        };
        Some(Self { id: None, algorithms, material })
    }
}
