//! Builds the nodes from the outline, and resolves aliases, variables and merge keys.

use std::rc::Rc;

use foldhash::{HashSet, HashSetExt};

use super::node::{MERGE_KEY, Node, Place, Step, Value};
use super::outline::{self, Kind, Token};
use super::{scalars, variables};
use crate::config::error::{ConfigError, Result};

pub fn parse(text: &str) -> Result<Node> {
    let mut tokens = outline::of(text)?;
    scalars::read(text, &mut tokens)?;
    Cursor { tokens: &tokens, at: 0 }.node(None, Step::Root, None)
}

struct Cursor<'a> {
    tokens: &'a [Token],
    at: usize,
}

impl Cursor<'_> {
    /// A mapping's value is placed on `key_line`, and any other node where its text starts.
    fn node(&mut self, parent: Option<&Rc<Place>>, step: Step, key_line: Option<usize>) -> Result<Node> {
        let token = &self.tokens[self.at];
        self.at += 1;
        if let Kind::Alias(anchor) = token.kind {
            return Cursor { tokens: self.tokens, at: anchor }.node(parent, step, key_line);
        }
        let place = Place { parent: parent.cloned(), step, line: key_line.unwrap_or(token.line) };
        let value = match &token.kind {
            Kind::List => Value::List(self.items(&Rc::new(place.clone()))?),
            Kind::Map => Value::Map(merged(self.entries(&Rc::new(place.clone()))?)?),
            Kind::Scalar(Some(text)) => Value::Text(
                variables::expand(text, |name| std::env::var(name)).map_err(|why| place.error(why))?,
            ),
            _ => Value::Nothing,
        };
        Ok(Node::new(place, value))
    }

    /// Steps past the end of a list or a mapping, if it is next.
    fn ends(&mut self) -> bool {
        // Adding the result of the comparison would be shorter, but Rust 1.95 optimises that wrongly.
        if !matches!(self.tokens[self.at].kind, Kind::End) {
            return false;
        }
        self.at += 1;
        true
    }

    fn items(&mut self, list: &Rc<Place>) -> Result<Vec<Node>> {
        let mut items = Vec::new();
        while !self.ends() {
            items.push(self.node(Some(list), Step::Index(items.len()), None)?);
        }
        Ok(items)
    }

    fn entries(&mut self, map: &Rc<Place>) -> Result<Vec<Node>> {
        let mut entries = Vec::new();
        while !self.ends() {
            let key = match self.tokens[self.at].kind {
                Kind::Alias(anchor) => &self.tokens[anchor],
                _ => &self.tokens[self.at],
            };
            let Kind::Scalar(Some(name)) = &key.kind else {
                let error = map.error("a key is text; put quotes around what starts with `{` or `[`");
                return Err(ConfigError { line: Some(key.line), ..error });
            };
            self.at += 1;
            entries.push(self.node(Some(map), Step::Key(name.clone()), Some(key.line))?);
        }
        Ok(entries)
    }
}

/// A mapping's own keys win over merged ones, and earlier merged ones over later.
fn merged(mut entries: Vec<Node>) -> Result<Vec<Node>> {
    let mut seen = HashSet::with_capacity(entries.len());
    if let Some(repeat) = entries.iter().find(|entry| !seen.insert(entry.key())) {
        return Err(repeat.error("this key is repeated; keep one of the two"));
    }
    let Some(at) = entries.iter().position(|entry| entry.key() == MERGE_KEY) else {
        return Ok(entries);
    };
    let mut inherited = Vec::new();
    for source in entries[at].items() {
        if !source.is_map() {
            return Err(source.error("`<<` merges mappings; write `<<: *name`"));
        }
        inherited.extend(source.entries()?.iter().filter(|entry| seen.insert(entry.key())).cloned());
    }
    entries.remove(at);
    entries.append(&mut inherited);
    Ok(entries)
}
