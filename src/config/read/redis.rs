//! The `redis` key. Its URL may hold a password, so no message shows any part of it.

use url::Url;

use super::files::Files;
use crate::config::Redis;
use crate::config::error::Result;
use crate::config::vocabulary::REDIS;
use crate::config::yaml::Node;

const SENTINEL_NAME: &str = "sentinelServiceName";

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
    if !address.scheme().starts_with("rediss") {
        fields.forbid(&["ca_file"], "without TLS; start the URL with rediss")?;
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
    parse_url(node.text()?.trim()).map_err(|why| node.error(why))
}

fn parse_url(text: &str) -> std::result::Result<Url, &'static str> {
    const MALFORMED: &str = "not a Redis URL; write redis://[user:password@]host:port[/db], \
                             percent-encoding any / ? # or @ in the password, or write off";
    let url =
        Url::parse(text).ok().filter(|url| url.has_host() && url.fragment().is_none()).ok_or(MALFORMED)?;
    let parameters: &[&str] = match url.scheme() {
        "redis" | "rediss" => &[],
        "redis-cluster" | "rediss-cluster" => &["node"],
        "redis-sentinel" | "rediss-sentinel" => {
            &["node", SENTINEL_NAME, "sentinelUsername", "sentinelPassword"]
        }
        _ => {
            return Err(
                "unknown scheme; use redis://, redis-cluster:// or redis-sentinel://, with rediss in place of redis for TLS",
            );
        }
    };
    let database: u8 = match url.path().trim_start_matches('/') {
        "" => 0,
        number => number.parse().map_err(|_| MALFORMED)?,
    };
    if database != 0 && url.scheme().ends_with("cluster") {
        return Err("a cluster has only database 0; remove the number from the URL");
    }
    for (name, value) in url.query_pairs() {
        if !parameters.contains(&&*name) {
            return Err("the URL has an unknown parameter; redis-cluster:// takes node, \
                 and redis-sentinel:// also sentinelServiceName, sentinelUsername and sentinelPassword");
        }
        if name == "node" && value.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_err()) {
            return Err("each node in the URL needs a port; write node=host:port");
        }
    }
    if parameters.contains(&SENTINEL_NAME) && !url.query_pairs().any(|(name, _)| name == SENTINEL_NAME) {
        return Err("Sentinel needs the primary's name; add ?sentinelServiceName=NAME");
    }
    Ok(url)
}

fn prefix(node: &Node) -> Result<String> {
    node.parsed(|prefix| {
        if prefix.contains(['{', '}']) {
            Err("has a brace, which would put every key on one cluster shard; remove it")
        } else if format!("{prefix}:").contains(":limit:") {
            Err("holds `:limit:`, which marks the keys of client state; choose another word")
        } else {
            Ok(prefix.into())
        }
    })
}
