//! The fields of a line that are read back.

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
    /// 499 if the client left before an answer. For gRPC, the HTTP status that its own stands for.
    pub status: u16,
    /// This and the duration tell our lines from other programs' JSON.
    pub outcome: Outcome,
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
