//! The hash that stands for a client's key everywhere past the request that carried it.
//!
//! It is the first 128 bits of SHA-256 over the key's parts. Redis keys hold it, so the encoding
//! of the parts is a stored format.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint([u8; 16]);

impl Fingerprint {
    /// The fingerprint of a key with one part.
    pub fn of(key: impl AsRef<[u8]>) -> Self {
        let mut hasher = KeyHasher::default();
        hasher.part(key.as_ref());
        hasher.finish()
    }

    pub fn from_bits(bits: u128) -> Self {
        Self(bits.to_be_bytes())
    }

    pub fn bits(self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    /// 32 lower-case hexadecimal digits.
    pub fn hex(self) -> [u8; 32] {
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        let pairs = self.0.map(|byte| [digit(byte >> 4), digit(byte & 15)]);
        std::array::from_fn(|at| pairs.as_flattened()[at])
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.bits())
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a fingerprint is 32 hexadecimal digits")]
pub struct NotAFingerprint;

impl FromStr for Fingerprint {
    type Err = NotAFingerprint;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        // `from_str_radix` alone takes a sign and any number of digits.
        if hex.len() != 32 || !hex.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(NotAFingerprint);
        }
        u128::from_str_radix(hex, 16).map(Self::from_bits).map_err(|_| NotAFingerprint)
    }
}

/// Hashes a key part by part. Each is tagged and counted, so no two keys encode alike.
#[derive(Clone, Default)]
pub struct KeyHasher(Sha256);

impl KeyHasher {
    pub fn part(&mut self, value: &[u8]) {
        self.tagged(b'k', value);
    }

    /// An address in place of a missing part. No value that a client sends can equal it.
    pub fn stand_in(&mut self, address: &[u8]) {
        self.tagged(b'a', address);
    }

    fn tagged(&mut self, tag: u8, value: &[u8]) {
        self.0.update([tag]);
        self.0.update((value.len() as u64).to_le_bytes());
        self.0.update(value);
    }

    pub fn finish(self) -> Fingerprint {
        let digest = self.0.finalize();
        Fingerprint(std::array::from_fn(|at| digest[at]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_32_hexadecimal_digits_parse() {
        let client = Fingerprint::of("a");
        let hex = client.to_string();
        assert_eq!((hex.parse(), hex.to_uppercase().parse()), (Ok(client), Ok(client)));
        let short = &hex[1..];
        for text in ["", short, &format!("+{short}"), &format!("g{short}"), &format!("0{hex}")] {
            assert_eq!(text.parse::<Fingerprint>(), Err(NotAFingerprint), "{text}");
        }
    }
}
