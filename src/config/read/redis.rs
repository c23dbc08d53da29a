//! The `redis` key. Its URL may hold a password, so no message shows any part of it.

use url::Url;

use super::files::Files;
use crate::config::error::Result;
use crate::config::vocabulary::REDIS;
use crate::config::yaml::Node;
use crate::config::{NEEDS_TLS, NOT_A_REDIS_URL, Redis, check_redis_prefix, is_redis_tls, parse_redis_url};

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
        fields.forbid(&["ca_file"], NEEDS_TLS)?;
    }
    let default = Redis::at(address);
    Ok(Some(Redis {
        url: default.url,
        prefix: prefix.unwrap_or(default.prefix),
        timeout: timeout.unwrap_or(default.timeout),
        ca_file: fields.read("ca_file", |node| files.authorities(node))?,
    }))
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
