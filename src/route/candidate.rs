//! A route whose host and path fit a request, leaving only its method to check.

use http::Method;

pub struct Candidate {
    pub route: usize,
    /// Empty for every method.
    pub methods: Vec<Method>,
}

/// How closely a route's methods fit a request's. The least is the closest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Listed,
    HeadAsGet,
    AnyMethod,
}

impl Candidate {
    pub fn fit(&self, method: &Method) -> Option<Fit> {
        // Some servers take `post` for `POST`.
        let same = |a: &Method, b: &Method| a.as_str().eq_ignore_ascii_case(b.as_str());
        if self.methods.is_empty() {
            Some(Fit::AnyMethod)
        } else if self.methods.iter().any(|listed| same(listed, method)) {
            Some(Fit::Listed)
        } else {
            let covered = same(method, &Method::HEAD) && self.methods.contains(&Method::GET);
            covered.then_some(Fit::HeadAsGet)
        }
    }
}
