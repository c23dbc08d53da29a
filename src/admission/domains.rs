//! Which limits apply to the descriptors of one of Envoy's calls.
//!
//! A domain is to a descriptor what a route is to a request: it lists the limits that may apply.

use std::net::IpAddr;

use foldhash::HashMap;
use http::{HeaderMap, Method};
use smallvec::SmallVec;

use super::attributes::{Attributes, Head};
use super::limit::{Claim, CompiledLimit, Treatment};
use super::shortlist::Shortlist;
use crate::config::ANY_DOMAIN;
use crate::pattern::PatternError;

pub struct Domains {
    named: HashMap<Box<[u8]>, Domain>,
    other: Domain,
}

struct Domain {
    /// Indices into the configuration's limits.
    limits: Vec<usize>,
    shortlist: Shortlist,
}

/// A limit that applies to a descriptor.
#[derive(Clone, Copy)]
pub struct Match {
    /// The descriptor's place in its call.
    pub descriptor: usize,
    /// An index into the configuration's limits.
    pub limit: usize,
    /// With a cost of 1. `None` if the client is exempt, or another limit replaces this one.
    pub claim: Option<Claim>,
}

pub type Matches = SmallVec<[Match; 2]>;

impl<'a> Head<'a> {
    /// For a descriptor, which tells nothing of its request's head.
    pub fn blank(address: IpAddr, headers: &'a HeaderMap) -> Self {
        static GET: Method = Method::GET;
        Self { address, method: &GET, host: "", path: "/", query: None, headers, tls: false, port: 0 }
    }
}

impl Domains {
    pub(super) fn new(all: &[CompiledLimit]) -> Result<Self, PatternError> {
        let domain = |name: &str| {
            let is_in = |at: &usize| all[*at].config.domain.iter().any(|it| it == name || it == ANY_DOMAIN);
            let limits = Vec::from_iter((0..all.len()).filter(is_in));
            let shortlist = Shortlist::new(limits.iter().map(|&at| &all[at].config.guard))?;
            Ok::<_, PatternError>(Domain { limits, shortlist })
        };
        let mut named = HashMap::default();
        for name in all.iter().flat_map(|limit| &limit.config.domain) {
            if !named.contains_key(name.as_bytes()) {
                named.insert(name.as_bytes().into(), domain(name)?);
            }
        }
        Ok(Self { named, other: domain(ANY_DOMAIN)? })
    }

    /// In the order of the limits, and within one limit of the descriptors.
    pub fn matches<'a>(
        &self,
        all: &[CompiledLimit],
        domain: &[u8],
        descriptors: impl Iterator<Item = Attributes<'a>>,
    ) -> Matches {
        let (domain, mut matches) = (self.named.get(domain).unwrap_or(&self.other), Matches::new());
        for (descriptor, attributes) in descriptors.enumerate() {
            for limit in domain.shortlist.of(&attributes).iter().map(|&at| domain.limits[at]) {
                match all[limit].treat(&attributes, 1) {
                    Treatment::Counted(claims) => {
                        matches.push(Match { descriptor, limit, claim: Some(claims[0]) })
                    }
                    Treatment::Exempt => matches.push(Match { descriptor, limit, claim: None }),
                    _ => {}
                }
            }
        }
        matches.sort_by_key(|found| found.limit);
        let replaced = Vec::from_iter(matches.iter().flat_map(|found| &all[found.limit].config.replaces));
        for found in matches.iter_mut().filter(|found| replaced.contains(&&found.limit)) {
            found.claim = None;
        }
        matches
    }
}
