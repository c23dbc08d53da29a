//! Keeps `case_sensitive` from being a way around a limit.
//!
//! `/LOGIN` does not take a case-sensitive route for `/login`, yet the server behind may take it for
//! the same page. So a request that misses a route only by its spelling still pays that route's limits.

use http::Method;

use super::candidate::is_spelled_as;
use super::patterns::as_text;
use super::router::Router;
use crate::canonical::path;
use crate::config::{PathPattern, Route};

/// A router that is blind to spelling.
pub struct Respellings(Router);

impl Respellings {
    /// `None` if no case-sensitive route has a limit.
    pub fn new(routes: &[Route]) -> Result<Option<Self>, regex::Error> {
        let is_needed = routes.iter().any(|route| route.case_sensitive && !route.limits.is_empty());
        is_needed.then(|| Router::ignoring_case(routes).map(Self)).transpose()
    }

    /// The routes that a request would take if it were spelled otherwise.
    pub fn missed<'a>(
        &self,
        routes: &'a [Route],
        (method, authority, resolved): (&Method, &str, &str),
        meets: &dyn Fn(usize) -> bool,
    ) -> impl Iterator<Item = &'a Route> + use<'a> {
        let find = |path: &[u8]| {
            let route = &routes[self.0.find_where(method, authority, path, resolved, meets)?];
            (route.case_sensitive && !matches_as_spelled(route, resolved)).then_some(route)
        };
        let matched = path::matched(resolved);
        // A case-sensitive pattern may expect the final slash that the matched form lacks.
        let slashed = resolved.ends_with('/').then(|| find(&[&matched[..], b"/"].concat())).flatten();
        find(&matched).into_iter().chain(slashed)
    }
}

fn matches_as_spelled(route: &Route, resolved: &str) -> bool {
    match &route.path {
        PathPattern::Prefix(segments) | PathPattern::Exact(segments) => is_spelled_as(segments, resolved),
        PathPattern::Regex(regex) => regex.is_match(&as_text(&path::literal(resolved))),
    }
}
