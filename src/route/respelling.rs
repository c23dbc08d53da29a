//! Keeps `case_sensitive` from being a way around a limit.
//!
//! `/LOGIN` does not take a case-sensitive route for `/login`, yet the server behind may take it for
//! the same page. So a request that misses a route only by its spelling still pays that route's limits.

use http::Method;

use super::candidate::is_spelled_as;
use super::router::Router;
use crate::canonical::path;
use crate::config::{PathPattern, Route};
use crate::pattern::{PatternError, Subject, TooManyPatterns};

/// A router that is blind to spelling.
pub struct Respellings(Router);

impl Respellings {
    /// `None` if no case-sensitive route has a limit.
    pub fn new(routes: &[Route]) -> Result<Option<Self>, PatternError> {
        let is_needed = routes.iter().any(|route| route.case_sensitive && !route.limits.is_empty());
        is_needed.then(|| Router::ignoring_case(routes).map(Self)).transpose()
    }

    /// The routes that a request would take if it were spelled otherwise.
    pub fn missed<'a>(
        &self,
        routes: &'a [Route],
        (method, authority, resolved): (&Method, &str, &str),
        meets: &dyn Fn(usize) -> bool,
    ) -> Result<impl Iterator<Item = &'a Route> + use<'a>, TooManyPatterns> {
        let find = |path: &[u8]| {
            let route = self.0.find_where(method, authority, path, resolved, meets)?.map(|it| &routes[it]);
            Ok(route.filter(|route| route.case_sensitive && !matches_as_spelled(route, resolved)))
        };
        let matched = path::matched(resolved);
        // A case-sensitive pattern may expect the final slash that the matched form lacks.
        let slashed = if resolved.ends_with('/') { find(&[&matched[..], b"/"].concat())? } else { None };
        Ok(find(&matched)?.into_iter().chain(slashed))
    }
}

fn matches_as_spelled(route: &Route, resolved: &str) -> bool {
    match &route.path {
        PathPattern::Prefix(segments) | PathPattern::Exact(segments) => is_spelled_as(segments, resolved),
        PathPattern::Regex(regex) => regex.is_match(&Subject::new(&path::literal(resolved))),
    }
}
