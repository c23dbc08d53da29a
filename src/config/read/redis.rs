//! The `redis` key. Its URL may hold a password, so no message shows any part of it.

use std::path::PathBuf;

use url::Url;

use super::files::Files;
use crate::config::error::Result;
use crate::config::vocabulary::REDIS;
use crate::config::yaml::Node;
use crate::config::{
    MAX_PASSWORD_FILE_MIB, NEEDS_TLS, NOT_A_REDIS_URL, Redis, TWO_PASSWORDS, check_redis_prefix,
    is_redis_tls, parse_redis_url,
};

/// `None` for `url: off`, which lets a variable switch Redis off under a fixed prefix.
pub fn read(node: &Node, files: &mut Files) -> Result<Option<Redis>> {
    if !node.is_map() {
        return Ok(Some(Redis::at(checked_url(node)?)));
    }
    let fields = node.fields(&REDIS)?;
    let url = fields.require("url")?;
    let address = if url.is_off() { None } else { Some(checked_url(url)?) };
    // A mistake in these shows even while Redis is off.
    let prefix = fields.read("prefix", prefix)?;
    let timeout = fields.read("timeout", Node::duration)?;
    let Some(address) = address else { return Ok(None) };
    if !is_redis_tls(&address) {
        fields.forbid(&["ca_file", "cert", "key"], NEEDS_TLS)?;
    }
    if let (Some(node), Some(_)) = (fields.get("password_file"), address.password()) {
        return Err(node.error(TWO_PASSWORDS));
    }
    let certificate =
        fields.get("cert").or(fields.get("key")).map(|_| files.certificate(fields)).transpose()?;
    let (cert, key) = certificate.map(|files| (files.cert, files.key)).unzip();
    let default = Redis::at(address);
    Ok(Some(Redis {
        url: default.url,
        prefix: prefix.unwrap_or(default.prefix),
        timeout: timeout.unwrap_or(default.timeout),
        ca_file: fields.read("ca_file", |node| files.authorities(node))?,
        cert,
        key,
        password_file: fields.read("password_file", |node| password_file(node, files))?,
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

fn prefix(node: &Node) -> Result<String> {
    node.parsed(|prefix| check_redis_prefix(prefix).map(|()| prefix.into()))
}
