//! A route whose host and path fit a request, leaving its method and its conditions to check.

use http::Method;

use crate::canonical::path;
use crate::config::Segment;

pub struct Candidate {
    pub route: usize,
    /// Of two routes that fit as closely, the lower rank wins.
    pub rank: usize,
    /// Empty for every method.
    pub methods: Vec<Method>,
    /// The segments of a case-sensitive `path`, which the tree holds in lower case.
    pub cased: Option<Vec<Segment>>,
    pub has_conditions: bool,
}

/// What a request must fit besides a host and a path.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub method: &'a Method,
    /// The path as it was spelled, which only case-sensitive routes look at.
    pub resolved: &'a str,
    /// Whether the request meets the conditions of a route.
    pub meets: &'a dyn Fn(usize) -> bool,
}

/// How closely a route's methods fit a request's. The least is the closest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Listed,
    HeadAsGet,
    AnyMethod,
}

impl Candidate {
    pub fn fit(&self, Wanted { method, resolved, meets }: Wanted) -> Option<Fit> {
        // Some servers take `post` for `POST`.
        let same = |a: &Method, b: &Method| a.as_str().eq_ignore_ascii_case(b.as_str());
        let fit = if self.methods.is_empty() {
            Some(Fit::AnyMethod)
        } else if self.methods.iter().any(|listed| same(listed, method)) {
            Some(Fit::Listed)
        } else {
            let covered = same(method, &Method::HEAD) && self.methods.contains(&Method::GET);
            covered.then_some(Fit::HeadAsGet)
        };
        let fit = fit.filter(|_| self.cased.as_ref().is_none_or(|cased| is_spelled_as(cased, resolved)));
        fit.filter(|_| !self.has_conditions || meets(self.route))
    }
}

/// Whether a path that matches `segments` but for letter case matches in that too.
pub fn is_spelled_as(segments: &[Segment], resolved: &str) -> bool {
    let sent = path::with_case(resolved);
    path::segments(&sent).zip(segments).all(|(name, segment)| match segment {
        Segment::Literal(expected) => name == expected,
        Segment::Any => true,
    })
}
