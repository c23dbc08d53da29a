//! The `jwt` section.

use std::fmt::{self, Formatter};

use url::{Host, Url};

use super::files::Files;
use super::mentions::Mentions;
use super::prose::joined;
use super::vocabulary::parse_attribute;
use crate::config::declare::*;
use crate::config::model::{Attribute, Issuer, JwksUrl, KeySource, Secret};
use crate::config::tls::MAX_PEM_MIB;
use crate::jwt::Key;

section!(IssuerFields {
    jwks_url: Node = text(), "Where the issuer publishes its keys.";
    key_file: Node = text(), "Public keys, as PEM or as a JWKS.";
    secret: Node = text(), "The secret of HMAC tokens.";
    ca_file: Node = text(), "Authorities to trust for jwks_url. Default: the system's.";
    issuer: String = word(), "What a token's iss must be.";
    audience: Vec<String> = word().one_or_more(), "A token's aud must hold one of these.";
    from: Attribute = parsed(place).or(Attribute::Bearer), "Where the token is: bearer, cookie:NAME or header:NAME.";
});

fn word() -> Type<String> {
    parsed(|text| if text.is_empty() { Err("cannot be empty") } else { Ok(text.to_owned()) })
}

fn place(text: &str) -> Result<Attribute, &'static str> {
    match parse_attribute(text) {
        Ok(place @ (Attribute::Bearer | Attribute::Cookie(_) | Attribute::Header(_))) => Ok(place),
        _ => Err("is no place for a token; write bearer, cookie:NAME or header:NAME"),
    }
}

pub fn read(
    fields: &IssuerFields,
    mentions: &mut Mentions,
    warnings: &mut Vec<ConfigError>,
) -> Result<Issuer> {
    let (name, audiences) = (fields.issuer.read(Ok)?, fields.audience.read(Ok)?.unwrap_or_default());
    let from = fields.from.get()?;
    mentions.vocabulary.note(&from, &fields.node);
    exactly_one(&[&fields.jwks_url, &fields.key_file, &fields.secret])?;
    if fields.jwks_url.written.is_none() {
        forbid(&[&fields.ca_file], "without `jwks_url`; remove it")?;
    }
    let keys = if let Some(node) = &fields.secret.written {
        Key::secret(node.text()?).map_err(|why| node.error(why))?;
        KeySource::Secret(Secret(node.text()?.into()))
    } else if let Some(node) = &fields.key_file.written {
        let text = mentions.files.text(node, MAX_PEM_MIB)?;
        Key::all_in_file(&text).map_err(|why| node.error(why))?;
        KeySource::File(Secret(text))
    } else {
        let source = jwks_url(fields, &mut mentions.files, warnings)?;
        // A provider signs the tokens of all its customers' applications with the same keys.
        fields.issuer.require().and(fields.audience.require())?;
        KeySource::Jwks(source)
    };
    Ok(Issuer { keys, name, audiences, from })
}

fn jwks_url(fields: &IssuerFields, files: &mut Files, warnings: &mut Vec<ConfigError>) -> Result<JwksUrl> {
    let node = fields.jwks_url.require()?;
    let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
    let url = Url::parse(node.text()?).ok().filter(is_usable).ok_or_else(|| {
        node.error("write it like https://id.example.com/.well-known/jwks.json, with no user or password")
    })?;
    if url.scheme() == "http" {
        forbid(&[&fields.ca_file], "with an http:// URL; use https://")?;
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let warning = "whoever can change this traffic can forge any token; use https://";
        warnings.extend((!is_loopback).then(|| node.error(warning)));
    }
    Ok(JwksUrl { url, ca_file: fields.ca_file.read(|node| files.authorities(&node))? })
}

pub fn describe(f: &mut Formatter<'_>, issuer: &Issuer) -> fmt::Result {
    let keys = match &issuer.keys {
        KeySource::Jwks(source) => format!("the keys at {}", source.shown()),
        KeySource::File(_) => "the keys in a file".into(),
        KeySource::Secret(_) => "a secret".into(),
    };
    let name = issuer.name.as_deref().unwrap_or("any issuer");
    let audience =
        if issuer.audiences.is_empty() { "any audience".into() } else { joined(&issuer.audiences, " or ") };
    writeln!(f, "Verifies the {} with {keys}, as a JWT from {name} for {audience}.", issuer.from.noun())
}
