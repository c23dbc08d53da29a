//! Where Redis is, and the checks on that. The file and the library both answer to them.

use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use super::secret::Secret;
use super::span::check_span;

pub(crate) const MAX_PASSWORD_FILE_MIB: u64 = 1;
const SENTINEL_NAME: &str = "sentinelServiceName";
pub(crate) const NOT_A_REDIS_URL: &str = "not a Redis URL; write redis://[user:password@]host:port[/db], \
                                          percent-encoding any / ? # or @ in the password";
/// Completes "has no effect".
pub(crate) const NEEDS_TLS: &str = "without TLS; start the URL with rediss";
pub(crate) const TWO_PASSWORDS: &str = "cannot stand beside a password in the URL; keep one";

/// A field of [`Redis`] that cannot be used as it is. It holds no part of the URL.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("invalid Redis {setting}: {why}")]
pub struct InvalidRedis {
    setting: &'static str,
    why: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Redis {
    /// `redis`, `redis-cluster` or `redis-sentinel`, or the same with `rediss` for TLS.
    pub url: Secret,
    /// Holds no brace, which would move the hash tag, and no `:limit:`.
    pub prefix: String,
    pub timeout: Duration,
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its chain, in PEM. It needs TLS and `key`.
    pub cert: Option<PathBuf>,
    /// The private key of `cert`, in PEM.
    pub key: Option<PathBuf>,
    /// Holds the password, in place of one in the URL.
    pub password_file: Option<PathBuf>,
}

impl Redis {
    /// The Redis at `url`, with the default prefix and timeout.
    pub fn at(url: impl Into<String>) -> Self {
        Self {
            url: Secret(url.into()),
            prefix: "tidegate:".into(),
            timeout: Duration::from_millis(250),
            ca_file: None,
            cert: None,
            key: None,
            password_file: None,
        }
    }

    /// Holds settings made in code to the checks that a file's get as they are read.
    pub(crate) fn check(&self) -> Result<(), InvalidRedis> {
        let invalid = |setting, why: &str| InvalidRedis { setting, why: why.into() };
        let url = parse_redis_url(&self.url.0).map_err(|why| invalid("url", why))?;
        check_redis_prefix(&self.prefix).map_err(|why| invalid("prefix", why))?;
        check_span(self.timeout).map_err(|why| invalid("timeout", &why))?;
        for (setting, file) in [("ca_file", &self.ca_file), ("cert", &self.cert), ("key", &self.key)] {
            if file.is_some() && !is_redis_tls(&url) {
                return Err(invalid(setting, &format!("has no effect {NEEDS_TLS}")));
            }
        }
        if self.password_file.is_some() && url.password().is_some() {
            return Err(invalid("password_file", TWO_PASSWORDS));
        }
        match (&self.cert, &self.key) {
            (Some(_), None) => Err(invalid("cert", "needs `key`")),
            (None, Some(_)) => Err(invalid("key", "needs `cert`")),
            _ => Ok(()),
        }
    }
}

/// The URL may hold a password, so no message shows any part of it.
pub(crate) fn parse_redis_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| url.has_host() && url.fragment().is_none())
        .ok_or(NOT_A_REDIS_URL)?;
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
        number => number.parse().map_err(|_| NOT_A_REDIS_URL)?,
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

pub(crate) fn is_redis_tls(url: &Url) -> bool {
    url.scheme().starts_with("rediss")
}

pub(crate) fn check_redis_prefix(prefix: &str) -> Result<(), &'static str> {
    if prefix.contains(['{', '}']) {
        Err("has a brace, which would put every key on one cluster shard; remove it")
    } else if format!("{prefix}:").contains(":limit:") {
        Err("holds `:limit:`, which marks the keys of client state; choose another word")
    } else {
        Ok(())
    }
}
