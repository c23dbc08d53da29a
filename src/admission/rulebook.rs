//! The configuration, compiled to say which route a request takes and what it claims there.
//!
//! Asking charges nothing, so `explain`, `replay` and the admin API get the answers that live
//! traffic does.

use std::borrow::Cow;

use super::attributes::{Attributes, Head};
use super::header_filter::HeaderFilter;
use super::limit::{Claims, CompiledLimit, Treatment};
use super::redaction::Redaction;
use super::rejection::Rejection;
use crate::canonical::path;
use crate::config::{Config, MAX_LIMITS_PER_ROUTE};
use crate::route::Router;

pub struct Rulebook {
    config: Config,
    router: Router,
    limits: Vec<CompiledLimit>,
    pub header_filter: HeaderFilter,
    pub(super) redaction: Redaction,
}

pub struct Routed<'a> {
    /// An index into [`Config::routes`].
    pub route: usize,
    /// Owned if dot segments were resolved.
    pub path: Cow<'a, str>,
}

impl Rulebook {
    pub fn new(config: Config) -> Result<Self, regex::Error> {
        let limits = config.limits.iter().cloned().enumerate();
        let limits = Vec::from_iter(limits.map(|(index, limit)| CompiledLimit::new(index, limit)));
        Ok(Self {
            router: Router::new(&config.routes)?,
            redaction: Redaction::new(&limits, &config.routes)?,
            limits,
            header_filter: HeaderFilter::new(&config),
            config,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// In the order of [`Config::limits`].
    pub fn limits(&self) -> &[CompiledLimit] {
        &self.limits
    }

    pub fn limit(&self, name: &str) -> Option<&CompiledLimit> {
        self.limits.iter().find(|limit| limit.config.name == name)
    }

    pub fn route<'a>(&self, head: &Head<'a>) -> Result<Routed<'a>, Rejection> {
        let path = path::resolved(head.path).map_err(|_| Rejection::HiddenDotSegment)?;
        let route = self.router.find(head.method, head.host, &path::matched(&path));
        Ok(Routed { route: route.ok_or(Rejection::NoRoute)?, path })
    }

    /// The attributes of a request on `route`, or of one that has none.
    pub fn attributes<'a>(&'a self, head: &'a Head<'a>, route: Option<usize>) -> Attributes<'a> {
        Attributes::new(head, route.map(|route| &self.config.routes[route]), &self.config.clients)
    }

    /// What a request claims, in the order of its route's limits.
    pub fn claims(&self, request: &Attributes) -> Result<Claims, Rejection> {
        let mut claims = Claims::new();
        for charge in request.route.map_or(&[][..], |route| &route.limits) {
            match self.limits[charge.limit].treat(request, charge.cost) {
                Treatment::Counted(more) => claims.extend_from_slice(&more),
                Treatment::Rejected(why) => return Err(why),
                Treatment::Exempt | Treatment::Skipped => {}
            }
        }
        // Only repeated cookies make this many. A shadow limit is never why a request is refused.
        if claims.len() > MAX_LIMITS_PER_ROUTE {
            claims.retain(|claim| !self.limits[claim.limit].config.policy.shadow);
        }
        if claims.len() > MAX_LIMITS_PER_ROUTE { Err(Rejection::TooManyClaims) } else { Ok(claims) }
    }
}
