//! A YAML value that knows where it was written, so that whoever rejects it can say where.

use std::rc::Rc;
use std::time::Duration;

use crate::config::check_span;
use crate::config::error::{Mistake, Result, nearest, quoted, suggest};
use crate::config::units::{parse_count, parse_duration};
use crate::config::vocabulary::Section;

pub(super) const MERGE_KEY: &str = "<<";

/// Cheap to clone.
#[derive(Clone)]
pub struct Node(Rc<Placed>);

struct Placed {
    place: Place,
    value: Value,
}

pub(super) enum Value {
    Nothing,
    Text(String),
    List(Vec<Node>),
    /// Each entry's key is the last step of its place.
    Map(Vec<Node>),
}

#[derive(Clone)]
pub(super) struct Place {
    pub parent: Option<Rc<Place>>,
    pub step: Step,
    pub line: usize,
}

#[derive(Clone)]
pub(super) enum Step {
    Root,
    Key(String),
    Index(usize),
}

impl Place {
    pub fn error(&self, message: impl Into<String>) -> Mistake {
        Mistake { key: self.path(), ..Mistake::on_line(self.line, message) }
    }

    fn path(&self) -> String {
        let above = self.parent.as_ref().map(|parent| parent.path()).unwrap_or_default();
        match &self.step {
            Step::Index(index) => format!("{above}[{index}]"),
            Step::Key(key) if key != MERGE_KEY => {
                let dot = if above.is_empty() { "" } else { "." };
                // In `{token:secret}`, with no space, the secret is part of the key.
                let key: String =
                    key.chars().take_while(|&c| c != ':' && !c.is_control()).take(128).collect();
                format!("{above}{dot}{key}")
            }
            _ => above,
        }
    }
}

impl Node {
    pub(super) fn new(place: Place, value: Value) -> Self {
        Self(Rc::new(Placed { place, value }))
    }

    pub fn error(&self, message: impl Into<String>) -> Mistake {
        self.0.place.error(message)
    }

    pub fn line(&self) -> usize {
        self.0.place.line
    }

    /// The key that this is the value of.
    pub fn key(&self) -> &str {
        match &self.0.place.step {
            Step::Key(key) => key,
            _ => "",
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.0.value, Value::Map(_))
    }

    pub fn is_off(&self) -> bool {
        self.flag().is_ok_and(|on| !on)
    }

    fn expected(&self, wanted: &str) -> Mistake {
        let found = match self.0.value {
            Value::Nothing => "nothing; give it a value or remove it",
            Value::Text(_) => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        };
        self.error(format!("expected {wanted}, found {found}"))
    }

    pub fn text(&self) -> Result<&str> {
        match &self.0.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.expected("a single value")),
        }
    }

    /// A list's items. One bare value is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.0.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn each<T>(&self, read: impl FnMut(&Node) -> Result<T>) -> Result<Vec<T>> {
        self.items().iter().map(read).collect()
    }

    /// As [`each`](Self::each), where an empty list would mean nothing.
    pub fn one_or_more<T>(&self, read: impl FnMut(&Node) -> Result<T>) -> Result<Vec<T>> {
        if self.items().is_empty() {
            return Err(self.error("this list is empty; give it at least one entry"));
        }
        self.each(read)
    }

    /// The values of a mapping whose keys the user chooses.
    pub fn entries(&self) -> Result<&[Node]> {
        match &self.0.value {
            Value::Map(entries) => Ok(entries),
            Value::Nothing => Ok(&[]),
            _ => Err(self.expected("a mapping of `name: value`")),
        }
    }

    /// A mapping that holds only the keys of `section`.
    pub fn fields(&self, section: &'static Section) -> Result<Fields<'_>> {
        let Value::Map(entries) = &self.0.value else {
            let example = section.names().next().unwrap_or_default();
            return Err(self.expected(&format!("a mapping such as {{{example}: ...}}")));
        };
        let Some(unknown) = entries.iter().find(|entry| !section.accepts(entry.key())) else {
            return Ok(Fields { node: self, entries, section });
        };
        let key = unknown.key();
        if matches!(unknown.0.value, Value::Nothing) && nearest(key, section.names()).is_none() {
            // Most likely the tail of a value, perhaps a secret, that a comma cut in two.
            let message = "holds a stray word; write `key: value`, and quote a value that has a comma";
            return Err(Mistake { line: Some(unknown.line()), ..self.error(message) });
        }
        let fix = if key.contains(':') {
            "put a space after the colon".into()
        } else {
            suggest(key, section.names())
        };
        Err(unknown.error(format!("unknown key; {fix}")))
    }

    /// The text as `parse` reads it. Its complaint continues a sentence that starts with the text.
    pub fn parsed<T, E: AsRef<str>>(
        &self,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        let text = self.text()?.trim();
        parse(text).map_err(|why| self.error(format!("{} {}", quoted(text), why.as_ref())))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.parsed(|word| {
            let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
            found.map(|&(_, value)| value).ok_or_else(|| {
                format!("is not known here; {}", suggest(word, choices.iter().map(|(name, _)| *name)))
            })
        })
    }

    pub fn flag(&self) -> Result<bool> {
        self.parsed(|word| match word.to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" => Ok(true),
            "false" | "off" | "no" => Ok(false),
            _ => Err("is neither true nor false"),
        })
    }

    pub fn number<T: TryFrom<u64>>(&self, least: u64, most: u64) -> Result<T> {
        self.parsed(|text| {
            let number = parse_count(text).filter(|number| (least..=most).contains(number));
            number
                .and_then(|number| number.try_into().ok())
                .ok_or_else(|| format!("is not a whole number from {least} to {most}"))
        })
    }

    /// A duration that may be zero, which `off` also spells.
    pub fn duration_or_off(&self) -> Result<Duration> {
        if self.is_off() { Ok(Duration::ZERO) } else { self.parsed(parse_duration) }
    }

    pub fn duration(&self) -> Result<Duration> {
        self.parsed(|text| parse_duration(text).and_then(|span| check_span(span).map(|()| span)))
    }
}

/// A mapping whose keys are all known.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub node: &'a Node,
    entries: &'a [Node],
    section: &'static Section,
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        debug_assert!(self.section.accepts(key), "{key} is not in the vocabulary");
        self.entries.iter().find(|entry| entry.key() == key)
    }

    /// The value of `key`, unless it is absent or `off`.
    pub fn enabled(&self, key: &str) -> Option<&'a Node> {
        self.get(key).filter(|node| !node.is_off())
    }

    pub fn require(&self, key: &str) -> Result<&'a Node> {
        self.get(key).ok_or_else(|| self.node.error(format!("`{key}` is missing; add it")))
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn read_enabled<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<Option<T>> {
        self.enabled(key).map(read).transpose()
    }

    pub fn or<T>(&self, key: &str, default: T, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<T> {
        self.get(key).map_or(Ok(default), read)
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        self.or(key, false, Node::flag)
    }

    pub fn list<T>(&self, key: &str, read: impl FnMut(&Node) -> Result<T>) -> Result<Vec<T>> {
        self.or(key, Vec::new(), |node| node.each(read))
    }

    /// Fails on the first of `keys` that is set, since it has no effect `because`.
    pub fn forbid(&self, keys: &[&str], because: &str) -> Result<()> {
        match keys.iter().find_map(|key| self.enabled(key)) {
            Some(node) => Err(node.error(format!("has no effect {because}"))),
            None => Ok(()),
        }
    }

    /// The value of the only one of `keys` that is present.
    pub fn one_of(&self, keys: &[&str]) -> Result<&'a Node> {
        let mut present = keys.iter().filter_map(|key| self.get(key));
        match (present.next(), present.next()) {
            (Some(only), None) => Ok(only),
            (Some(first), Some(second)) => {
                Err(second.error(format!("cannot stand beside `{}`; keep one", first.key())))
            }
            (None, _) => Err(self.node.error(format!("needs `{}`", keys.join("` or `")))),
        }
    }
}
