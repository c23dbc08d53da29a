//! A route whose host and path fit a request, leaving its method and its conditions to check.

use http::Method;

pub struct Candidate {
    pub route: usize,
    /// Of two routes that fit as closely, the lower rank wins.
    pub rank: usize,
    /// Empty for every method.
    pub methods: Vec<Method>,
    pub has_conditions: bool,
}

/// What a request must fit besides a host and a path.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub method: &'a Method,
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
    pub fn fit(&self, Wanted { method, meets }: Wanted) -> Option<Fit> {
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
        fit.filter(|_| !self.has_conditions || meets(self.route))
    }
}
