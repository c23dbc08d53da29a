//! Which route a request takes.
//!
//! A limit on `/login` is worth nothing if `/%6cogin` reaches the same handler by another route.
//! So hosts and paths are matched in a form that sees through their spellings, in a tree whose
//! cost depends on the request's depth and not on the number of routes.

mod candidate;
mod patterns;
mod router;

pub(crate) use patterns::{SET_BYTES, as_text};
pub use router::Router;

use crate::canonical::path;
use crate::config::{PathPattern, Route};

/// A resolved path as `route` forwards it, if the route has `strip_prefix`.
pub fn stripped_path(route: &Route, resolved: &str) -> Option<String> {
    match &route.path {
        PathPattern::Prefix(prefix) | PathPattern::Exact(prefix) if route.strip_prefix => {
            Some(path::without_prefix(resolved, prefix.len()))
        }
        _ => None,
    }
}
