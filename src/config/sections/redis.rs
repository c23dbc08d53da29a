//! The `redis` key. Its URL may hold a password, so no message shows any part of it.

use std::fmt::{self, Formatter};
use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use super::files::Files;
use crate::config::declare::*;
use crate::config::model::{
    MAX_PASSWORD_FILE_MIB, NEEDS_TLS, NOT_A_REDIS_URL, Redis, Span, TWO_PASSWORDS, check_redis_prefix,
    is_redis_tls, parse_redis_url,
};

section!(RedisFields {
    url: Option<Url> = text().read_by(checked_url).or_off(),
        "redis://, redis-cluster:// or redis-sentinel://, with rediss for TLS; or off.";
    prefix: String = parsed(prefix).or(Redis::at("").prefix), "Starts every key.";
    timeout: Duration = duration().or(Span(Redis::at("").timeout)), "How long Redis may take to answer, before `on_store_failure` applies.";
    ca_file: Node = text(), "A PEM file of authorities to trust for TLS.";
    cert: Node = text(), "A PEM file with a client certificate and its chain, for TLS.";
    key: Node = text(), "A PEM file with the private key of cert.";
    password_file: Node = text(), "A file with the password, read again on reconnecting.";
});

/// `None` for `url: off`, which lets a variable switch Redis off under a fixed prefix.
pub fn read(fields: &RedisFields, files: &mut Files) -> Result<Option<Redis>> {
    fields.url.require()?;
    // A mistake in these shows even while Redis is off.
    let (url, prefix, timeout) = (fields.url.get()?, fields.prefix.get()?, fields.timeout.get()?);
    let Some(url) = url else { return Ok(None) };
    if !is_redis_tls(&url) {
        forbid(&[&fields.ca_file, &fields.cert, &fields.key], NEEDS_TLS)?;
    }
    if fields.password_file.written.is_some() && url.password().is_some() {
        return Err(fields.password_file.error(TWO_PASSWORDS));
    }
    let has_certificate = fields.cert.written.is_some() || fields.key.written.is_some();
    let certificate = has_certificate.then(|| files.certificate(&fields.cert, &fields.key)).transpose()?;
    let (cert, key) = certificate.map(|files| (files.cert, files.key)).unzip();
    Ok(Some(Redis {
        prefix,
        timeout,
        ca_file: fields.ca_file.read(|node| files.authorities(&node))?,
        cert,
        key,
        password_file: fields.password_file.read(|node| password_file(&node, files))?,
        ..Redis::at(url)
    }))
}

fn password_file(node: &Node, files: &mut Files) -> Result<PathBuf> {
    if files.text(node, MAX_PASSWORD_FILE_MIB)?.trim().is_empty() {
        return Err(node.error("the file is empty; write the password in it"));
    }
    files.path(node)
}

fn checked_url(node: &Node) -> Result<Url> {
    parse_redis_url(node.text()?.trim()).map_err(|why| match why {
        NOT_A_REDIS_URL => node.error(format!("{why}, or write off")),
        _ => node.error(why),
    })
}

fn prefix(text: &str) -> Result<String, &'static str> {
    check_redis_prefix(text).map(|()| text.into())
}

pub fn describe(f: &mut Formatter<'_>, redis: Option<&Redis>) -> fmt::Result {
    let Some(Redis { prefix, timeout, cert, password_file, .. }) = redis else {
        return writeln!(f, "With no Redis, each replica counts on its own, in memory.");
    };
    let wait = Span(*timeout);
    writeln!(
        f,
        "Replicas share counts in Redis under the prefix `{prefix}`, waiting at most {wait} for it."
    )?;
    for (what, file) in [("client certificate", cert), ("password", password_file)] {
        if let Some(file) = file {
            writeln!(f, "The {what} for Redis is read from {}.", file.display())?;
        }
    }
    Ok(())
}
