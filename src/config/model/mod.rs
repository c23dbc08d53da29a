//! A configuration that has passed every check: defaults filled in, names resolved to indices.
//!
//! The library uses it with no file, so it knows nothing of YAML. A choice is spelled as its
//! variant's name.

mod attribute;
mod bounds;
mod budget;
mod config;
mod limit;
mod name;
mod policy;
mod redis;
mod route;
mod secret;
mod span;
mod template;
mod upstream;

pub use self::{attribute::*, bounds::*, budget::*, config::*, limit::*, policy::*};
pub use self::{redis::*, route::*, secret::*, span::*, template::*, upstream::*};
pub(crate) use name::*;
