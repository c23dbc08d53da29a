//! A configuration that has passed every check: defaults filled in, names resolved to indices.
//!
//! The library uses it with no file, so it knows nothing of YAML. A choice is spelled as its
//! variant's name.

mod attribute;
mod bounds;
mod budget;
mod condition;
mod condition_prose;
mod config;
mod decider;
mod jwt;
mod limit;
mod measure;
mod name;
mod networks;
mod policy;
mod redis;
mod rewrite;
mod route;
mod secret;
mod segment;
mod sharing;
mod span;
mod template;
mod upstream;

pub use self::{
    attribute::*, bounds::*, budget::*, condition::*, config::*, decider::*, jwt::*, limit::*, policy::*,
};
pub use self::{
    networks::*, redis::*, rewrite::*, route::*, secret::*, segment::*, sharing::*, span::*, template::*,
    upstream::*,
};
pub use measure::*;
pub(crate) use name::*;
