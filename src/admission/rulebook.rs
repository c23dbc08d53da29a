//! The configuration, compiled to say which route a request takes and what it claims there.
//!
//! Asking charges nothing, so `explain`, `replay` and the admin API get the answers that live
//! traffic does.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::attributes::{Attributes, Head};
use super::domains::Domains;
use super::header_filter::HeaderFilter;
use super::limit::{Claims, CompiledLimit, Treatment};
use super::redaction::Redaction;
use super::rejection::{Rejection, Source};
use super::shortlist::Shortlist;
use crate::canonical::path;
use crate::config::{Attribute, Config, MAX_LIMITS_PER_ROUTE, Placeholder, RouteLimit};
use crate::pattern::PatternError;
use crate::route::{Respellings, Router, forwarded_target};

pub struct Rulebook {
    config: Config,
    router: Router,
    respellings: Option<Respellings>,
    limits: Vec<CompiledLimit>,
    /// In the order of [`Config::routes`].
    routes: Vec<CompiledRoute>,
    /// The cap on a body that is read to choose a route: enough for any route that tests it.
    largest_body_while_routing: u64,
    pub domains: Domains,
    pub header_filter: HeaderFilter,
    pub(super) redaction: Redaction,
}

struct CompiledRoute {
    /// If it has limits with conditions, those that a request might meet.
    shortlist: Option<Arc<Shortlist>>,
    counts_llm_tokens: bool,
    tests_body: bool,
    largest_body: u64,
}

pub struct Routed<'a> {
    /// An index into [`Config::routes`].
    pub route: usize,
    /// Owned if dot segments were resolved.
    pub path: Cow<'a, str>,
}

impl Rulebook {
    pub fn new(config: Config) -> Result<Self, PatternError> {
        let limits = config.limits.iter().cloned().enumerate();
        let limits =
            limits.map(|(index, limit)| CompiledLimit::new(index, limit)).collect::<Result<Vec<_>, _>>()?;
        let routes = compile_routes(&config)?;
        let caps = routes.iter().filter(|route| route.tests_body).map(|route| route.largest_body);
        Ok(Self {
            largest_body_while_routing: caps.fold(config.largest_inspected_body(None), u64::max),
            router: Router::new(&config.routes)?,
            respellings: Respellings::new(&config.routes)?,
            redaction: Redaction::new(&limits, &config)?,
            domains: Domains::new(&limits)?,
            limits,
            routes,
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

    pub fn counts_llm_tokens(&self, route: usize) -> bool {
        self.routes[route].counts_llm_tokens
    }

    /// The most bytes that are read ahead of a body on `route`, or while there is none yet.
    pub fn largest_inspected_body(&self, route: Option<usize>) -> u64 {
        route.map_or(self.largest_body_while_routing, |route| self.routes[route].largest_body)
    }

    /// Finds the request's route, and makes it one of its attributes.
    pub fn route<'a>(&'a self, request: &mut Attributes<'a>) -> Result<Routed<'a>, Rejection> {
        let (head, routes) = (request.head, &self.config.routes);
        let path = path::resolved(head.path).map_err(|_| Rejection::HiddenDotSegment)?;
        // A condition with no answer matters only if its route would be the one.
        let may_pass = |route: usize| request.passes(&routes[route].guard) != Ok(false);
        let Some(route) =
            self.router.find_where(head.method, head.host, &path::matched(&path), &path, &may_pass)?
        else {
            let is_denied = request.passes(&self.config.access) == Ok(false);
            return Err(if is_denied { Rejection::Denied } else { Rejection::NoRoute });
        };
        request.passes(&routes[route].guard)?;
        (request.route, request.route_index) = (Some(&routes[route]), Some(route));
        // The body was read before it was known whose cap applies.
        if let CompiledRoute { tests_body: true, largest_body, .. } = self.routes[route]
            && let Ok(body) = request.body()
            && body.bytes.len() as u64 > largest_body
        {
            return Err(Rejection::BodyTooLarge(largest_body));
        }
        if routes[route].rewrite.is_some() {
            forwarded_target(&routes[route], &path, head.query).map_err(|_| Rejection::BadRewrite)?;
        }
        Ok(Routed { route, path })
    }

    /// The same, passing over any route whose conditions have no answer.
    pub fn surest_route<'a>(&'a self, request: &mut Attributes<'a>) -> Option<usize> {
        let (head, routes) = (request.head, &self.config.routes);
        let passes = |route: usize| request.passes(&routes[route].guard) == Ok(true);
        let path = path::resolved(head.path).unwrap_or(head.path.into());
        let route =
            self.router.find_where(head.method, head.host, &path::matched(&path), &path, &passes).ok()??;
        (request.route, request.route_index) = (Some(&routes[route]), Some(route));
        Some(route)
    }

    /// The routes that a request would have taken, but for their conditions.
    pub fn passed_over(&self, request: &Attributes) -> Vec<usize> {
        let (head, mut passed_over) = (request.head, Vec::new());
        let path = path::resolved(head.path).unwrap_or(head.path.into());
        while let Ok(Some(route)) =
            self.router.find_where(head.method, head.host, &path::matched(&path), &path, &|route| {
                !passed_over.contains(&route)
            })
            && request.passes(&self.config.routes[route].guard) != Ok(true)
        {
            passed_over.push(route);
        }
        passed_over
    }

    /// Whether the access log needs a request's claims, to keep them out of its path.
    pub fn logs_by_claims(&self) -> bool {
        self.config.access_log.is_some() && self.redaction.hides_claims()
    }

    /// The attributes of a request on `route`, or of one that has none.
    pub fn attributes<'a>(&'a self, head: &'a Head<'a>, route: Option<usize>) -> Attributes<'a> {
        Attributes::new(head, route, &self.config)
    }

    /// Applies `deny` and `allow`, at the top level and on the request's route.
    #[inline]
    pub fn permit(&self, request: &Attributes) -> Result<(), Rejection> {
        // Most files have neither, and combining two answers costs more than this test.
        if self.config.access.is_empty() && request.route.is_none_or(|route| route.access.is_empty()) {
            return Ok(());
        }
        let on_route = request.route.map_or(Ok(true), |route| request.passes(&route.access));
        match (request.passes(&self.config.access), on_route) {
            (Ok(false), _) | (_, Ok(false)) => Err(Rejection::Denied),
            (everywhere, on_route) => everywhere.and(on_route).map(drop),
        }
    }

    /// The limits of the request's route, then those of any case-sensitive route that it misses only by its
    /// spelling. Each is there once, at the largest of its costs.
    pub fn charges<'a>(&self, request: &Attributes<'a>) -> Result<Cow<'a, [RouteLimit]>, Rejection> {
        let mut charges = Cow::from(request.route.map_or(&[][..], |route| &route.limits));
        let Some(respellings) = &self.respellings else { return Ok(charges) };
        let (head, routes) = (request.head, &self.config.routes);
        let path = path::resolved(head.path).unwrap_or(head.path.into());
        let may_pass = |route: usize| request.passes(&routes[route].guard) != Ok(false);
        let missed = respellings.missed(routes, (head.method, head.host, &path), &may_pass)?;
        for charge in missed.flat_map(|missed| &missed.limits) {
            let charges = charges.to_mut();
            match charges.iter_mut().find(|paid| paid.limit == charge.limit) {
                Some(paid) => paid.cost = paid.cost.max(charge.cost),
                None => charges.push(*charge),
            }
        }
        Ok(charges)
    }

    /// What a request claims, in the order of its route's limits, unless it is denied.
    pub fn claims(&self, request: &Attributes) -> Result<Claims, Rejection> {
        self.claims_but(request, |_| false)
    }

    /// The same, leaving out whatever needs the body.
    pub fn claims_before_body(&self, request: &Attributes) -> Result<Claims, Rejection> {
        self.claims_but(request, |why| *why == Rejection::Unread(Source::Body))
    }

    fn claims_but(
        &self,
        request: &Attributes,
        can_wait: impl Fn(&Rejection) -> bool,
    ) -> Result<Claims, Rejection> {
        let unless_it_can_wait = |why| if can_wait(&why) { Ok(()) } else { Err(why) };
        self.permit(request).or_else(unless_it_can_wait)?;
        for placeholder in request.route.iter().flat_map(|route| &route.placeholders) {
            match placeholder {
                Placeholder::Attribute(Attribute::Body(_)) if request.is_question => {}
                Placeholder::Attribute(attribute @ (Attribute::Claim(_) | Attribute::Body(_))) => {
                    request.read(attribute).map(drop).or_else(unless_it_can_wait)?;
                }
                _ => {}
            }
        }
        let (charges, mut claims) = (self.charges(request)?, Claims::new());
        let mut claim = |charge: &RouteLimit| match self.limits[charge.limit].treat_into(
            request,
            charge.cost,
            &mut claims,
        ) {
            Treatment::Rejected(why) => unless_it_can_wait(why),
            _ => Ok(()),
        };
        let mut unlisted = &charges[..];
        if let Some(route) = request.route_index
            && let Some(shortlist) = &self.routes[route].shortlist
        {
            shortlist.of(request).iter().try_for_each(|&at| claim(&charges[at]))?;
            unlisted = &charges[self.config.routes[route].limits.len()..];
        }
        unlisted.iter().try_for_each(claim)?;
        // Only repeated cookies or conditions make this many. A shadow limit is never why a request is refused.
        if claims.len() > MAX_LIMITS_PER_ROUTE {
            claims.retain(|claim| !self.limits[claim.limit].config.policy.shadow);
        }
        if claims.len() > MAX_LIMITS_PER_ROUTE { Err(Rejection::TooManyClaims) } else { Ok(claims) }
    }
}

/// Routes with the same limits share a shortlist, since `all_routes` can put many limits on many routes.
fn compile_routes(config: &Config) -> Result<Vec<CompiledRoute>, PatternError> {
    let (mut known, mut routes) = (HashMap::new(), Vec::new());
    for route in &config.routes {
        let limits = Vec::from_iter(route.limits.iter().map(|charge| charge.limit));
        let guards = limits.iter().map(|&limit| &config.limits[limit].guard);
        if guards.clone().any(|guard| guard.when.is_some()) && !known.contains_key(&limits) {
            known.insert(limits.clone(), Arc::new(Shortlist::new(guards)?));
        }
        routes.push(CompiledRoute {
            shortlist: known.get(&limits).cloned(),
            counts_llm_tokens: config.counts_llm_tokens(route),
            tests_body: route.guard.tests_body(),
            largest_body: config.largest_inspected_body(Some(route)),
        });
    }
    Ok(routes)
}
