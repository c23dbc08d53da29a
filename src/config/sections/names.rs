//! Names that one part of the file defines and another refers to.

use indexmap::IndexMap;

use crate::config::declare::*;
use crate::config::error::{quoted, suggest};
use crate::config::model::check_name;

pub fn name() -> Type<String> {
    text().read_by(|node| checked(node.text()?, node))
}

fn checked(name: &str, node: &Node) -> Result<String> {
    check_name(name).map(|()| name.into()).map_err(|why| node.error(why))
}

/// The entries of `limits` or of `upstreams`.
pub struct Names {
    section: &'static str,
    /// Each definition, and whether anything refers to it.
    defined: IndexMap<String, (Node, bool)>,
}

impl Names {
    pub fn of<'a>(section: &'static str, definitions: impl Iterator<Item = &'a Node>) -> Result<Self> {
        let defined = definitions.map(|node| Ok((checked(node.key(), node)?, (node.clone(), false))));
        Ok(Self { section, defined: defined.collect::<Result<_>>()? })
    }

    /// The position of `name`, which is referred to `at` some node.
    pub fn refer(&mut self, name: &str, at: &Node) -> Result<usize> {
        if let Some((index, _, (_, is_used))) = self.defined.get_full_mut(name) {
            *is_used = true;
            return Ok(index);
        }
        let fix = suggest(name, self.defined.keys().map(String::as_str));
        Err(at.error(format!("{} is not a name under `{}`; {fix}", quoted(name), self.section)))
    }

    pub fn unused(&self, warning: &str) -> impl Iterator<Item = ConfigError> {
        self.defined.values().filter(|(_, is_used)| !is_used).map(move |(node, _)| node.error(warning))
    }
}
