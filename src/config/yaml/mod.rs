//! YAML text to a tree of [`Node`]s.
//!
//! An error needs its line, `${VAR}` must work in numbers, and a client key such as `1e5` must stay
//! as written. A derived `Deserialize` gives none of these. So a first pass outlines the file,
//! which also refuses one that is too big to build, and `serde_yaml` then reads every scalar as text.

mod node;
mod outline;
mod variables;

use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::error::{Mistake, Result};
pub(super) use node::{Fields, Node};
use node::{Place, Step, Value};
use outline::{Mark, Shape};

const MERGE_KEY: &str = "<<";

pub(super) fn parse(text: &str) -> Result<Node> {
    let marks = outline::of(text)?;
    let seed = Seed { marks: &mut marks.iter(), parent: None, step: Step::None, line: None };
    let mut root = seed.deserialize(serde_yaml::Deserializer::from_str(text)).map_err(|error| Mistake {
        line: error.location().map(|at| at.line()),
        ..Mistake::in_file(format!("not valid YAML: {error}"))
    })?;
    resolve(&mut root)?;
    Ok(root)
}

/// Expands variables, refuses repeated keys and applies merge keys.
fn resolve(node: &mut Node) -> Result<()> {
    match &mut node.value {
        Value::Nothing => Ok(()),
        Value::Text(text) => {
            variables::expand(text, |name| std::env::var(name)).map_err(|why| node.error(why))
        }
        Value::List(items) => items.iter_mut().try_for_each(resolve),
        Value::Map(entries) => {
            entries.iter_mut().try_for_each(resolve)?;
            let mut seen = HashSet::new();
            if let Some(repeat) = entries.iter().find(|entry| !seen.insert(entry.key())) {
                return Err(repeat.error("this key is repeated; keep one of the two"));
            }
            merge(entries)
        }
    }
}

/// A mapping's own keys win over merged ones, and earlier merged ones over later.
fn merge(entries: &mut Vec<Node>) -> Result<()> {
    let Some(at) = entries.iter().position(|entry| entry.key() == MERGE_KEY) else {
        return Ok(());
    };
    let sources = match entries.remove(at) {
        Node { value: Value::List(sources), .. } => sources,
        source => vec![source],
    };
    let mut seen: HashSet<_> = entries.iter().map(|entry| entry.key().to_owned()).collect();
    for source in sources {
        let Value::Map(merged) = source.value else {
            return Err(source.error("`<<` merges mappings; write `<<: *name`"));
        };
        entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key().to_owned())));
    }
    Ok(())
}

type Marks<'a> = std::slice::Iter<'a, Mark>;

/// Reads the next node, in the shape that the outline gives it.
struct Seed<'a, 'm> {
    marks: &'a mut Marks<'m>,
    parent: Option<Rc<Place>>,
    step: Step,
    /// A mapping's value is placed on the line of its key.
    line: Option<usize>,
}

impl<'de> DeserializeSeed<'de> for Seed<'_, '_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, yaml: D) -> std::result::Result<Node, D::Error> {
        let Self { marks, parent, step, line } = self;
        let mark = *marks.next().ok_or_else(|| de::Error::custom("ambiguous syntax"))?;
        let place = Rc::new(Place { parent, step, line: line.unwrap_or(mark.line) });
        let children = Children { marks, parent: &place };
        let value = match mark.shape {
            Shape::Scalar => Option::deserialize(yaml)?.map_or(Value::Nothing, Value::Text),
            Shape::List => yaml.deserialize_seq(children)?,
            Shape::Map => yaml.deserialize_map(children)?,
        };
        Ok(Node { place, value })
    }
}

struct Children<'a, 'm> {
    marks: &'a mut Marks<'m>,
    parent: &'a Rc<Place>,
}

impl<'m> Children<'_, 'm> {
    fn seed(&mut self, step: Step, line: Option<usize>) -> Seed<'_, 'm> {
        Seed { marks: self.marks, parent: Some(self.parent.clone()), step, line }
    }
}

impl<'de> Visitor<'de> for Children<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> std::result::Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.seed(Step::Index(items.len()), None))? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key()? {
            let line = self.marks.next().map(|mark| mark.line);
            entries.push(map.next_value_seed(self.seed(Step::Key(key), line))?);
        }
        Ok(Value::Map(entries))
    }
}
