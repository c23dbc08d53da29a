//! Names that one part of the file defines and another refers to.

use indexmap::IndexMap;

use crate::config::check_name;
use crate::config::error::{Result, quoted, suggest};
use crate::config::yaml::{Fields, Node};

pub fn checked(name: &str, node: &Node) -> Result<String> {
    check_name(name).map_err(|why| node.error(why))?;
    Ok(name.into())
}

/// The entries of `limits` or of `upstreams`.
pub struct Names<'a> {
    section: &'static str,
    pub definitions: &'a [Node],
    is_used: IndexMap<&'a str, bool>,
}

impl<'a> Names<'a> {
    pub fn of(top: Fields<'a>, section: &'static str) -> Result<Self> {
        let definitions = top.or(section, &[][..], Node::entries)?;
        let is_used = definitions.iter().map(|node| checked(node.key(), node).map(|_| (node.key(), false)));
        Ok(Self { section, definitions, is_used: is_used.collect::<Result<_>>()? })
    }

    /// The position of `name`, which is referred to `at` some node.
    pub fn refer(&mut self, name: &str, at: &Node) -> Result<usize> {
        if let Some((index, _, is_used)) = self.is_used.get_full_mut(name) {
            *is_used = true;
            return Ok(index);
        }
        let fix = suggest(name, self.is_used.keys().copied());
        Err(at.error(format!("{} is not a name under `{}`; {fix}", quoted(name), self.section)))
    }

    pub fn unused(&self) -> impl Iterator<Item = &'a Node> {
        self.definitions.iter().filter(|node| !self.is_used[node.key()])
    }
}
