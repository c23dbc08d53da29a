//! Limits: who is counted, against what budget, and what happens past it.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::header::AUTHORIZATION;
use ipnet::IpNet;
use jiff::tz::TimeZone;

use super::{Policy, Target};
use crate::canonical::{authorization, host, path};
use crate::fingerprint::Fingerprint;

#[derive(Clone, Debug)]
pub struct Limit {
    pub name: String,
    pub key: Vec<KeyPart>,
    pub budget: Budget,
    pub policy: Policy,
    pub on_missing_key: OnMissingKey,
    pub overrides: Vec<Override>,
    pub exempt: Members,
    /// Empty when every response counts.
    pub count_status: Vec<RangeInclusive<u16>>,
    pub on_limit: Option<Target>,
    pub reveal_keys: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeyPart {
    Ip,
    Header(HeaderName),
    Bearer,
    Query(String),
    Cookie(String),
    Host,
    Method,
    Route,
    Path,
    Global,
}

impl KeyPart {
    /// A value that a person wrote, in the form that a request would give. Not for an address.
    pub fn normal_form<'a>(&self, written: &'a str) -> Cow<'a, [u8]> {
        match self {
            Self::Host => host::matched(written).as_bytes().to_vec().into(),
            Self::Path => path::of_request(written),
            Self::Method => written.as_bytes().to_ascii_uppercase().into(),
            Self::Header(name) if name == AUTHORIZATION => {
                authorization::matched(written.as_bytes()).unwrap_or(written.as_bytes().into())
            }
            _ => written.as_bytes().into(),
        }
    }

    /// Whether a request can come without it.
    pub fn may_be_missing(&self) -> bool {
        !matches!(self, Self::Ip | Self::Method | Self::Route | Self::Path | Self::Global)
    }
}

/// What one client may spend.
#[derive(Clone, Debug, PartialEq)]
pub enum Budget {
    SlidingWindow(Rate),
    SlidingLog(Rate),
    FixedWindow(Rate),
    TokenBucket { rate: Rate, burst: u64 },
    LeakyBucket { rate: Rate, burst: u64, warmup: Duration },
    Calendar { permits: u64, period: Period, timezone: TimeZone },
    Concurrency(u64),
}

impl Budget {
    /// The most that one request can cost.
    pub fn capacity(&self) -> u64 {
        match *self {
            Self::SlidingWindow(rate) | Self::SlidingLog(rate) | Self::FixedWindow(rate) => rate.permits,
            Self::TokenBucket { burst, .. } | Self::LeakyBucket { burst, .. } => burst,
            Self::Calendar { permits, .. } | Self::Concurrency(permits) => permits,
        }
    }

    /// `None` for a budget with no window of a fixed length.
    pub fn rate(&self) -> Option<Rate> {
        match *self {
            Self::SlidingWindow(rate)
            | Self::SlidingLog(rate)
            | Self::FixedWindow(rate)
            | Self::TokenBucket { rate, .. }
            | Self::LeakyBucket { rate, .. } => Some(rate),
            Self::Calendar { .. } | Self::Concurrency(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// Zero refuses everything.
    pub permits: u64,
    /// A whole number of milliseconds, at least one.
    pub window: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    Hour,
    Day,
    /// From Monday.
    Week,
    Month,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnMissingKey {
    #[default]
    Ip,
    Reject,
    Skip,
}

/// A plan: another budget, with the same algorithm, for some clients.
#[derive(Clone, Debug)]
pub struct Override {
    pub name: String,
    pub members: Members,
    pub budget: Budget,
}

/// Clients named by address, or by the first part of their key.
#[derive(Clone, Debug, Default)]
pub struct Members {
    pub ips: Vec<IpNet>,
    pub keys: Arc<KeySet>,
}

/// Client keys, each kept only as a hash.
#[derive(Default)]
pub struct KeySet(foldhash::HashSet<Fingerprint>);

impl KeySet {
    pub fn contains(&self, key: Fingerprint) -> bool {
        self.0.contains(&key)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Fingerprint> for KeySet {
    fn from_iter<I: IntoIterator<Item = Fingerprint>>(keys: I) -> Self {
        Self(keys.into_iter().collect())
    }
}

impl fmt::Debug for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeySet({} keys)", self.len())
    }
}
