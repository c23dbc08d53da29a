//! The types of the file's values.
//!
//! The reader and the JSON Schema must agree on what a key takes and on its default. So one [`Type`]
//! holds all three, and larger types are built from smaller: `parsed(method).list().or_off()`.

use std::fmt::Display;
use std::time::Duration;

use serde_json::{Value as Json, json};
use strum::IntoEnumIterator;

use crate::config::error::{Result, suggest};
use crate::config::model::check_span;
use crate::config::units::{parse_count, parse_duration};
use crate::config::yaml::Node;

pub struct Type<T> {
    schema: Box<dyn Fn() -> Json>,
    pub(super) reader: Box<Reader<T>>,
    pub(super) absent: Absent<T>,
}

type Reader<T> = dyn Fn(&Node) -> Result<T>;

/// What it means to leave a key out.
pub enum Absent<T> {
    Error,
    Value(T),
    /// The same as writing this text.
    Text(String),
}

impl<T: 'static> Type<T> {
    pub fn new(schema: impl Fn() -> Json + 'static, read: impl Fn(&Node) -> Result<T> + 'static) -> Self {
        Self { schema: Box::new(schema), reader: Box::new(read), absent: Absent::Error }
    }

    pub fn schema(&self) -> Json {
        (self.schema)()
    }

    pub fn read(&self, node: &Node) -> Result<T> {
        (self.reader)(node)
    }

    /// `default` is spelled as in the file, and the schema tells it.
    pub fn or(self, default: impl Display) -> Self {
        Self { absent: Absent::Text(default.to_string()), ..self }
    }

    pub fn or_value(self, value: T) -> Self {
        Self { absent: Absent::Value(value), ..self }
    }

    pub fn optional(self) -> Type<Option<T>> {
        self.then(|value| Ok(Some(value))).or_value(None)
    }

    /// Optional, with `off` as a way to say so.
    pub fn or_off(self) -> Type<Option<T>> {
        let schema = move || json!({"anyOf": [(self.schema)(), {"enum": ["off", false]}]});
        Type::new(schema, move |node| (!node.is_off()).then(|| (self.reader)(node)).transpose())
            .or_value(None)
    }

    /// One bare item is a list of one, and no key is an empty list.
    pub fn list(self) -> Type<Vec<T>> {
        let schema = move || json!({"anyOf": [{"type": "array", "items": (self.schema)()}, (self.schema)()]});
        Type::new(schema, move |node| node.items().iter().map(&self.reader).collect()).or_value(Vec::new())
    }

    /// A list where an empty one would mean nothing.
    pub fn one_or_more(self) -> Type<Vec<T>> {
        let Type { schema, reader, .. } = self.list();
        Type::new(schema, move |node| match node.items() {
            [] => Err(node.error("this list is empty; give it at least one entry")),
            _ => reader(node),
        })
    }

    /// A mapping whose keys the user chooses.
    pub fn by_name(self) -> Type<Vec<T>> {
        let schema = move || json!({"type": "object", "additionalProperties": (self.schema)()});
        Type::new(schema, move |node| node.entries()?.iter().map(&self.reader).collect()).or_value(Vec::new())
    }

    /// Checks or converts the value once it is read.
    pub fn then<U: 'static>(self, convert: impl Fn(T) -> Result<U> + 'static) -> Type<U> {
        Type::new(self.schema, move |node| convert((self.reader)(node)?))
    }

    /// The same shape in the schema, with a reader of its own.
    pub fn read_by<U: 'static>(self, read: impl Fn(&Node) -> Result<U> + 'static) -> Type<U> {
        Type::new(self.schema, read)
    }

    /// The same shape in the schema, left for the section to read.
    pub fn unread(self) -> Type<Node> {
        self.read_by(|node| Ok(node.clone()))
    }
}

/// A single value, left for the section's reader because its meaning depends on other keys.
pub fn text() -> Type<Node> {
    Type::new(|| json!({"type": ["string", "number"]}), |node| Ok(node.clone()))
}

/// Either of two shapes, left for the section's reader.
pub fn either<A: 'static, B: 'static>(first: Type<A>, second: Type<B>) -> Type<Node> {
    Type::new(move || json!({"anyOf": [first.schema(), second.schema()]}), |node| Ok(node.clone()))
}

/// See [`Node::parsed`]. An error shows the text, so this is not for secrets.
pub fn parsed<T: 'static, E: AsRef<str>>(parse: impl Fn(&str) -> Result<T, E> + 'static) -> Type<T> {
    text().read_by(move |node| node.parsed(&parse))
}

pub fn flag() -> Type<bool> {
    let schema = || json!({"anyOf": [{"type": "boolean"}, {"enum": ["on", "off", "yes", "no"]}, variable()]});
    Type::new(schema, Node::flag).or_value(false)
}

pub fn number<T: TryFrom<u64> + 'static>(least: u64, most: u64) -> Type<T> {
    let digits = || json!({"type": "string", "pattern": r"^[0-9._]+$|\$\{"});
    let parse = move |text: &str| {
        let number = parse_count(text).filter(|number| (least..=most).contains(number));
        number
            .and_then(|n| n.try_into().ok())
            .ok_or_else(|| format!("is not a whole number from {least} to {most}"))
    };
    Type::new(
        move || json!({"anyOf": [{"type": "number", "minimum": 0}, digits()]}),
        move |node| node.parsed(parse),
    )
}

pub fn duration() -> Type<Duration> {
    parsed(|text| parse_duration(text).and_then(|span| check_span(span).map(|()| span)))
}

/// A duration that may be zero, which `off` also spells.
pub fn duration_or_off() -> Type<Duration> {
    parsed(parse_duration).or_off().then(|span| Ok(span.unwrap_or_default()))
}

/// A variant of an enum, by its name.
pub fn choice<C: IntoEnumIterator + Into<&'static str> + Copy + 'static>(default: C) -> Type<C> {
    let words = || C::iter().map(C::into);
    let parse = move |word: &str| {
        let found = C::iter().find(|&choice| word.eq_ignore_ascii_case(choice.into()));
        found.ok_or_else(|| format!("is not known here; {}", suggest(word, words())))
    };
    let schema = move || json!({"anyOf": [{"enum": Vec::from_iter(words())}, variable()]});
    Type::new(schema, move |node| node.parsed(parse)).or(default.into())
}

fn variable() -> Json {
    json!({"type": "string", "pattern": r"\$\{"})
}
