//! A configuration that has passed every check: defaults filled in, names resolved to indices.
//!
//! The library uses it with no file, so it knows nothing of YAML. A choice is spelled as its
//! variant's name.

mod bounds;
mod budget;
mod config;
mod key_part;
mod limit;
mod name;
mod policy;
mod redis;
mod route;
mod secret;
mod span;
mod upstream;

pub use self::{bounds::*, budget::*, config::*, key_part::*, limit::*, policy::*};
pub use self::{redis::*, route::*, secret::*, span::*, upstream::*};
pub(crate) use name::*;
