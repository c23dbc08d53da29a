//! YAML text to a tree of [`Node`]s.
//!
//! An error needs its line, `${VAR}` must work in numbers, and a client key such as `1e5` must stay
//! as written. `serde_yaml` tells no lines, and keeps a scalar's text only for a caller that already
//! knows it to be a scalar. So there are three steps, and each parser is known to one of them:
//!
//! 1. `outline` finds the lines and the nesting, and refuses a file that is too big to build.
//! 2. `scalars` has `serde_yaml` read every key and value, and fails if it sees another nesting.
//! 3. `tree` builds the nodes, with aliases, variables and merge keys resolved.

mod node;
mod outline;
mod scalars;
mod tree;
mod variables;

pub(crate) use node::Node;
pub(super) use tree::parse;
