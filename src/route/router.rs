//! Finds the most specific route: by host, then exact path, pattern, longest prefix and method.

use std::cmp::Reverse;

use foldhash::HashMap;
use http::Method;

use super::candidate::{Candidate, Wanted};
use super::patterns::Patterns;
use crate::canonical::{host, path};
use crate::config::{HostPattern, PathPattern, Route, Segment};
use crate::pattern::{Case, Pattern, PatternError, TooManyPatterns};

/// The longest name that DNS allows.
const LONGEST_DOMAIN: usize = 253;

/// Maps a request to an index into the routes that it was built from.
#[derive(Default)]
pub struct Router {
    exact_hosts: HashMap<String, Site>,
    parent_domains: HashMap<String, Site>,
    any_host: Site,
}

/// The routes of one host pattern.
#[derive(Default)]
struct Site {
    exact: Node,
    patterns: Patterns,
    /// Those of case-sensitive routes, which are tried on another form of the path.
    literal_patterns: Option<Patterns>,
    prefixes: Node,
}

#[derive(Default)]
struct Node {
    literals: HashMap<Box<[u8]>, Node>,
    wildcard: Option<Box<Node>>,
    routes: Vec<Candidate>,
}

type Found = Result<Option<usize>, TooManyPatterns>;

/// A route found in a tree, and how many segments it matched.
struct Hit {
    route: usize,
    depth: usize,
}

impl Router {
    /// Fails only if the `path_regex` patterns of one host are too large together.
    pub fn new(routes: &[Route]) -> Result<Self, PatternError> {
        Self::build(routes, true)
    }

    /// As if no route were case-sensitive.
    pub fn ignoring_case(routes: &[Route]) -> Result<Self, PatternError> {
        Self::build(routes, false)
    }

    fn build(routes: &[Route], minds_case: bool) -> Result<Self, PatternError> {
        let mut router = Self::default();
        for (rank, index) in ranked(routes).into_iter().enumerate() {
            let route = &routes[index];
            let site = match &route.host {
                HostPattern::Any => &mut router.any_host,
                HostPattern::Exact(name) => router.exact_hosts.entry(name.clone()).or_default(),
                HostPattern::SubdomainsOf(name) => router.parent_domains.entry(name.clone()).or_default(),
            };
            let (methods, has_conditions) = (route.methods.clone(), !route.guard.is_empty());
            let is_cased = route.case_sensitive && minds_case;
            let cased = match &route.path {
                PathPattern::Exact(segments) | PathPattern::Prefix(segments) if is_cased => {
                    Some(segments.clone())
                }
                _ => None,
            };
            let candidate = Candidate { route: index, rank, methods, cased, has_conditions };
            match &route.path {
                PathPattern::Exact(segments) => site.exact.at(segments).routes.push(candidate),
                PathPattern::Prefix(segments) => site.prefixes.at(segments).routes.push(candidate),
                PathPattern::Regex(regex) if is_cased => {
                    site.literal_patterns.get_or_insert_default().add(regex.clone(), candidate);
                }
                PathPattern::Regex(regex) if route.case_sensitive => {
                    site.patterns.add(Pattern::new(regex.as_str(), Case::Ignored)?, candidate);
                }
                PathPattern::Regex(regex) => site.patterns.add(regex.clone(), candidate),
            }
        }
        let named = router.exact_hosts.values_mut();
        let sites = named.chain(router.parent_domains.values_mut());
        for site in sites.chain([&mut router.any_host]) {
            site.patterns.compile()?;
            site.literal_patterns.iter_mut().try_for_each(Patterns::compile)?;
        }
        Ok(router)
    }

    /// `authority` is as the client sent it, and `path` is in its matched form. Conditions are taken to hold.
    pub fn find(&self, method: &Method, authority: &str, path: &[u8]) -> Found {
        self.find_where(method, authority, path, &String::from_utf8_lossy(path), &|_| true)
    }

    /// The same, as if there were no route with conditions for which `meets` is false.
    /// `resolved` is the path as it was spelled.
    pub fn find_where(
        &self,
        method: &Method,
        authority: &str,
        path: &[u8],
        resolved: &str,
        meets: &dyn Fn(usize) -> bool,
    ) -> Found {
        let wanted = Wanted { method, resolved, meets };
        match self.find_by_host(wanted, authority, path)? {
            None => self.any_host.find(wanted, path),
            found => Ok(found),
        }
    }

    fn find_by_host(&self, wanted: Wanted, authority: &str, path: &[u8]) -> Found {
        if self.exact_hosts.is_empty() && self.parent_domains.is_empty() {
            return Ok(None);
        }
        let host = host::matched(authority);
        let parents = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
        let parents = parents.filter(|parent| parent.len() <= LONGEST_DOMAIN);
        let wildcards = parents.filter_map(|parent| self.parent_domains.get(parent));
        let mut sites = self.exact_hosts.get(&*host).into_iter().chain(wildcards);
        sites.find_map(|site| site.find(wanted, path).transpose()).transpose()
    }
}

/// The routes in file order, but for each with conditions, which moves ahead of any that it ties with.
fn ranked(routes: &[Route]) -> Vec<usize> {
    let mut plain = HashMap::default();
    for (index, route) in routes.iter().enumerate().filter(|(_, route)| route.guard.is_empty()) {
        for territory in route.territories() {
            plain.entry(territory).or_insert(index);
        }
    }
    let mut order = Vec::from_iter(0..routes.len());
    order.sort_by_cached_key(|&index| match &routes[index] {
        route if route.guard.is_empty() => (index, true),
        route => {
            (route.territories().filter_map(|it| plain.get(&it).copied()).fold(index, usize::min), false)
        }
    });
    order
}

impl Site {
    fn find(&self, wanted: Wanted, path: &[u8]) -> Found {
        let segments = path.get(1..).unwrap_or_default();
        let search = |tree: &Node, whole| tree.deepest(wanted, segments, whole).map(|hit| hit.route);
        if let Some(route) = search(&self.exact, true) {
            return Ok(Some(route));
        }
        Ok(self.first_pattern(wanted, path)?.or_else(|| search(&self.prefixes, false)))
    }

    fn first_pattern(&self, wanted: Wanted, path: &[u8]) -> Found {
        let literal = self
            .literal_patterns
            .as_ref()
            .map_or(Ok(None), |it| it.find(wanted, &path::literal(wanted.resolved)))?;
        let found = self.patterns.find(wanted, path)?.into_iter().chain(literal);
        Ok(found.min_by_key(|found| found.rank).map(|found| found.route))
    }
}

impl Node {
    fn at(&mut self, segments: &[Segment]) -> &mut Self {
        segments.iter().fold(self, |node, segment| match segment {
            Segment::Any => node.wildcard.get_or_insert_default(),
            Segment::Literal(name) => node.literals.entry(name.to_ascii_lowercase().into()).or_default(),
        })
    }

    /// The longest match, which with `whole` must use up `rest`. At equal depth a literal beats a
    /// `*` in its place.
    fn deepest(&self, wanted: Wanted, rest: &[u8], whole: bool) -> Option<Hit> {
        let is_leaf = self.literals.is_empty() && self.wildcard.is_none();
        if !is_leaf && !rest.is_empty() {
            let mut halves = rest.splitn(2, |&byte| byte == b'/');
            let (segment, rest) = (halves.next()?, halves.next().unwrap_or_default());
            let children = [self.literals.get(segment), self.wildcard.as_deref()];
            let below = children.into_iter().flatten().filter_map(|child| child.deepest(wanted, rest, whole));
            // Of equals `min_by_key` takes the first, and `max_by_key` would take the last.
            if let Some(hit) = below.min_by_key(|hit| Reverse(hit.depth)) {
                return Some(Hit { depth: hit.depth + 1, ..hit });
            }
        }
        if whole && !rest.is_empty() {
            return None;
        }
        let fits = self
            .routes
            .iter()
            .filter_map(|found| Some((found.fit(wanted)?, found.cased.is_none(), found.rank, found.route)));
        fits.min().map(|(.., route)| Hit { route, depth: 0 })
    }
}
