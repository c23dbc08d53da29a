//! Which route a request takes.
//!
//! A limit on `/login` is worth nothing if `/%6cogin` reaches the same handler by another route.
//! So hosts and paths are matched in a form that sees through their spellings, in a tree whose
//! cost depends on the request's depth and not on the number of routes.

mod candidate;
mod patterns;
mod respelling;
mod router;
mod target;

pub use respelling::Respellings;
pub use router::Router;
pub use target::{forwarded_target, stripped_prefix};
