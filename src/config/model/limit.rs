//! Limits: who is counted, against what budget, and what happens past it.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use http::HeaderName;
use ipnet::IpNet;
use strum::{EnumIter, IntoStaticStr};

use super::attribute::Attribute;
use super::budget::Budget;
use super::condition::{Guard, Test};
use super::measure::Measure;
use super::policy::Policy;
use super::route::Target;
use super::sharing::Sharing;
use crate::fingerprint::Fingerprint;

#[derive(Clone, Debug)]
pub struct Limit {
    pub name: String,
    pub key: Vec<Attribute>,
    /// Which requests it applies to.
    pub guard: Guard,
    /// It counts Envoy's descriptors in this domain, and no route's requests.
    pub domain: Option<String>,
    /// The limits, by index, that are left out of a call that this one applies to.
    pub replaces: Vec<usize>,
    pub budget: Budget,
    pub measure: Measure,
    pub policy: Policy,
    /// `None` if requests wait in order of arrival, or not at all.
    pub sharing: Option<Sharing>,
    pub on_missing_key: OnMissingKey,
    pub overrides: Vec<Override>,
    pub exempt: Members,
    /// Empty when every response counts.
    pub count_status: Vec<RangeInclusive<u16>>,
    pub on_limit: Option<Target>,
    pub reveal_keys: bool,
    /// Its own `-Limit`, `-Remaining` and `-Reset` headers.
    pub headers: Option<[HeaderName; 3]>,
}

impl Limit {
    /// How many priority classes it has, with the one for the rest.
    pub fn classes(&self) -> usize {
        1 + self.sharing.as_ref().map_or(0, |sharing| sharing.priority.len())
    }

    /// The attributes that tell its clients apart: the parts of its key, and `fair_by`.
    pub fn identifiers(&self) -> impl Iterator<Item = &Attribute> {
        self.key.iter().chain(self.sharing.iter().map(|sharing| &sharing.fair_by))
    }

    /// Whether a request's head is too little to enforce it, as it is all that a decider sees.
    pub fn needs_body_or_response(&self) -> bool {
        matches!(self.budget, Budget::Concurrency(_))
            || !self.count_status.is_empty()
            || !self.measure.is_requests()
            || self.identifiers().any(Attribute::is_in_body)
            || self.tests().any(|test| test.attribute.is_in_body())
    }

    /// Those of its own conditions, its plans' and its priority classes'.
    pub fn tests(&self) -> impl Iterator<Item = &Test> {
        let classes = self.sharing.iter().flat_map(|sharing| &sharing.priority);
        let plans = self.overrides.iter().flat_map(|plan| plan.guard.tests());
        self.guard.tests().chain(plans).chain(classes.flat_map(|class| class.tests()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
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
    /// `None` if only `guard` says who is on it. Empty if only operators do.
    pub members: Option<Members>,
    pub guard: Guard,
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
