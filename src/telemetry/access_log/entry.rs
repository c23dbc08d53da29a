//! The fields of a line, for whoever reads the log back.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;

use crate::telemetry::outcome::Outcome;

/// A field that does not apply is left out.
#[derive(Debug, Deserialize)]
pub struct Entry<'a> {
    /// When the request arrived: RFC 3339, in UTC, to the millisecond.
    pub time: &'a str,
    /// The client's address, after `trusted_proxies`.
    pub ip: &'a str,
    pub method: &'a str,
    #[serde(borrow, default)]
    pub host: Cow<'a, str>,
    /// With no query and no `;parameters`, and `*` for a segment that holds a key.
    #[serde(borrow)]
    pub path: Cow<'a, str>,
    pub route: Option<Cow<'a, str>>,
    /// The client's fingerprint under each limit that applied.
    #[serde(borrow, default)]
    pub clients: BTreeMap<Cow<'a, str>, &'a str>,
    /// The limit that refused, or would have, or else the one nearest to exhaustion.
    pub limit: Option<Cow<'a, str>>,
    /// That limit's verdict: `allowed`, `delayed`, `refused` or `shadow_refused`.
    pub decision: Option<&'a str>,
    /// The client's fingerprint under that limit.
    pub client: Option<&'a str>,
    /// Its key, if the limit has `reveal_keys`.
    pub key: Option<Cow<'a, str>>,
    /// Time spent in a queue.
    pub queued_ms: Option<f64>,
    pub upstream: Option<Cow<'a, str>>,
    /// Time until the upstream's response head.
    pub upstream_ms: Option<f64>,
    /// Why the request failed.
    pub error: Option<Cow<'a, str>>,
    /// Who broke the response off before its end: `upstream` or `client`.
    pub cut: Option<&'a str>,
    /// 499 if the client left before an answer. For gRPC, the HTTP status that its own stands for.
    pub status: u16,
    pub outcome: Outcome,
    /// Time until the response ended.
    pub duration_ms: f64,
    /// What the request settled at, under each limit that has a `measure`.
    #[serde(borrow, default)]
    pub used: BTreeMap<Cow<'a, str>, Amount<'a>>,
    /// The lengths of the request's body and the response's.
    pub bytes_in: Option<u64>,
    pub bytes_out: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Amount<'a> {
    pub amount: u64,
    pub unit: &'a str,
}
