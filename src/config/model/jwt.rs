//! The issuers whose tokens are believed.

use std::path::PathBuf;

use url::Url;

use super::attribute::Attribute;
use super::secret::Secret;

#[derive(Clone, Debug)]
pub struct Issuer {
    pub keys: KeySource,
    /// What a token's `iss` must be. `None` takes any.
    pub name: Option<String>,
    /// A token's `aud` must hold one of these. Empty takes any.
    pub audiences: Vec<String>,
    /// `bearer`, a cookie or a header.
    pub from: Attribute,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    Jwks(JwksUrl),
    /// The text of a `key_file`.
    File(Secret),
    Secret(Secret),
}

#[derive(Clone, Debug, PartialEq)]
pub struct JwksUrl {
    pub url: Url,
    pub ca_file: Option<PathBuf>,
}

impl JwksUrl {
    /// Without its query, which may hold a key.
    pub fn shown(&self) -> &str {
        &self.url[..url::Position::AfterPath]
    }
}
