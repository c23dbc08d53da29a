//! A YAML value with its line and key path, so that an error can name both.

use std::rc::Rc;

use crate::config::error::{ConfigError, Result, quoted};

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
    pub fn error(&self, message: impl Into<String>) -> ConfigError {
        ConfigError { key: self.path(), ..ConfigError::new(Some(self.line), message) }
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

    /// A value that is in no file, such as a default.
    pub fn unwritten(text: &str) -> Self {
        Self::new(Place { parent: None, step: Step::Root, line: 1 }, Value::Text(text.into()))
    }

    pub fn error(&self, message: impl Into<String>) -> ConfigError {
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

    pub fn is_null(&self) -> bool {
        matches!(self.0.value, Value::Nothing)
    }

    pub fn is_root(&self) -> bool {
        self.0.place.parent.is_none()
    }

    pub fn is_off(&self) -> bool {
        self.flag().is_ok_and(|on| !on)
    }

    pub fn expected(&self, wanted: &str) -> ConfigError {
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

    /// The values of a mapping whose keys the user chooses.
    pub fn entries(&self) -> Result<&[Node]> {
        match &self.0.value {
            Value::Map(entries) => Ok(entries),
            Value::Nothing => Ok(&[]),
            _ => Err(self.expected("a mapping of `name: value`")),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.0.value else { return None };
        entries.iter().find(|entry| entry.key() == key)
    }

    /// The text as `parse` reads it. Its complaint continues a sentence that starts with the text.
    pub fn parsed<T, E: AsRef<str>>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        let text = self.text()?.trim();
        parse(text).map_err(|why| self.error(format!("{} {}", quoted(text), why.as_ref())))
    }

    pub fn flag(&self) -> Result<bool> {
        self.parsed(|word| match word.to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" => Ok(true),
            "false" | "off" | "no" => Ok(false),
            _ => Err("is neither true nor false"),
        })
    }

    /// Fails unless this is `off`, since it has no effect `because`.
    pub fn forbid(&self, because: &str) -> Result<()> {
        if self.is_off() { Ok(()) } else { Err(self.error(format!("has no effect {because}"))) }
    }
}
