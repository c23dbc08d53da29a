//! One token, before and after its signature is checked.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation, dangerous, decode};
use serde::Deserialize;
use serde_json::Value;

use super::backend;
use super::key::Key;

const MOST_BYTES: usize = 16 * 1024;
/// For clocks that differ.
const LEEWAY_SECONDS: f64 = 30.0;

/// Why a token is not believed. It repeats nothing from the token.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("the request has none")]
    Missing,
    #[error("it is larger than {MOST_BYTES} bytes")]
    TooLarge,
    #[error("it is not a signed JWT, or its algorithm is not supported")]
    Malformed,
    #[error("its `iss` is not a configured issuer")]
    Issuer,
    #[error("its `aud` does not hold the configured audience")]
    Audience,
    #[error("its `kid` names none of the issuer's keys")]
    UnknownKey,
    #[error("its `alg` is not the algorithm that the key is for")]
    Algorithm,
    #[error("its signature is wrong")]
    Signature,
    #[error("it has no `exp`, or its `exp` or `nbf` is not a number")]
    NoExpiry,
    #[error("it has expired")]
    Expired,
    #[error("its `nbf` is still to come")]
    NotYetValid,
}

/// A token that has been read only far enough to find its key.
pub struct Unverified<'a> {
    text: &'a [u8],
    header: Header,
    pub issuer: Option<String>,
}

/// A token with the right signature, issuer and audience. Its times are left to the caller, which
/// may remember it.
pub struct Verified {
    pub claims: Value,
    pub lifetime: Lifetime,
}

/// In seconds since 1970.
#[derive(Clone, Copy)]
pub struct Lifetime {
    not_before: f64,
    expires: f64,
}

impl<'a> Unverified<'a> {
    pub fn read(text: &'a [u8]) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Origin {
            iss: Option<String>,
        }
        if text.len() > MOST_BYTES {
            return Err(Fault::TooLarge);
        }
        let token = dangerous::insecure_decode::<Origin>(text).map_err(|_| Fault::Malformed)?;
        Ok(Self { text, header: token.header, issuer: token.claims.iss })
    }

    /// Those of `keys` that may have signed it. There is at least one.
    pub fn candidates<'k>(&self, keys: &'k [Key]) -> Result<Vec<&'k Key>, Fault> {
        let is_named =
            |key: &&Key| key.id.is_none() || self.header.kid.is_none() || key.id == self.header.kid;
        let mut named = keys.iter().filter(is_named).peekable();
        named.peek().ok_or(Fault::UnknownKey)?;
        let fitting = Vec::from_iter(named.filter(|key| key.algorithms.contains(&self.header.alg)));
        if fitting.is_empty() { Err(Fault::Algorithm) } else { Ok(fitting) }
    }

    /// `key` is one of its [candidates](Self::candidates). No `audiences` means any.
    pub fn verify(&self, key: &Key, audiences: &[String]) -> Result<Verified, Fault> {
        backend::install();
        let mut rules = Validation::new(self.header.alg);
        rules.algorithms.clone_from(&key.algorithms);
        rules.validate_exp = false;
        rules.validate_aud = !audiences.is_empty();
        rules.set_audience(audiences);
        rules.set_required_spec_claims(if audiences.is_empty() { &[] } else { &["aud"] });
        let claims = decode::<Value>(self.text, &key.material, &rules)
            .map_err(|why| match why.kind() {
                ErrorKind::InvalidSignature => Fault::Signature,
                ErrorKind::InvalidAudience | ErrorKind::MissingRequiredClaim(_) => Fault::Audience,
                _ => Fault::Malformed,
            })?
            .claims;
        let not_before = claims.get("nbf").map_or(Some(0.0), Value::as_f64);
        let (not_before, expires) = not_before.zip(claims["exp"].as_f64()).ok_or(Fault::NoExpiry)?;
        Ok(Verified { claims, lifetime: Lifetime { not_before, expires } })
    }
}

impl Lifetime {
    pub fn covers(self, now: f64) -> Result<(), Fault> {
        match now {
            _ if now >= self.expires + LEEWAY_SECONDS => Err(Fault::Expired),
            _ if now < self.not_before - LEEWAY_SECONDS => Err(Fault::NotYetValid),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_has_thirty_seconds_of_leeway_at_each_end() {
        let at = |now| Lifetime { not_before: 100.0, expires: 200.0 }.covers(now);
        assert_eq!(
            [69.0, 70.0, 229.0, 230.0].map(at),
            [Err(Fault::NotYetValid), Ok(()), Ok(()), Err(Fault::Expired)]
        );
    }
}
