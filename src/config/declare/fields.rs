//! Mappings with a fixed set of keys.
//!
//! A key has a name, a type, a default and a description, and these must not drift apart between the
//! reader and the schema. So [`section!`] declares each key in one line, and makes a struct with a
//! [`Field`] for it. The compiler then finds a key that is read but not declared, or the reverse.

use std::cell::LazyCell;
use std::ops::Deref;

use serde_json::{Map, Value as Json, json};

use super::types::{Absent, Type};
use crate::config::error::{ConfigError, Result, nearest, suggest};
use crate::config::yaml::Node;

/// Each key is `name: RustType = type, "description";`, where `type` is a [`Type`]. Before the keys,
/// `..name: OtherFields;` takes in all the keys of another section.
macro_rules! section {
    ($section:ident { $(..$part:ident: $other:ty;)* $($key:ident: $value:ty = $type:expr, $help:expr;)+ }) => {
        pub struct $section {
            #[allow(dead_code, reason = "only some sections have errors of their own")]
            pub node: Node,
            $(pub $part: $other,)*
            $(pub $key: Field<$value>,)+
        }

        impl Section for $section {
            fn names() -> Vec<&'static str> {
                [$(<$other>::names(),)* vec![$(stringify!($key)),+]].concat()
            }

            fn properties() -> Vec<serde_json::Value> {
                [$(<$other>::properties(),)* vec![$(property::<$value>($type, &$help)),+]].concat()
            }

            fn of(node: &Node, bare: Option<&str>) -> Self {
                Self {
                    node: node.clone(),
                    $($part: <$other>::of(node, bare),)*
                    $($key: Field::new(node, stringify!($key), bare, || $type),)+
                }
            }
        }
    };
}
pub(crate) use section;

pub trait Section: Sized + 'static {
    fn names() -> Vec<&'static str>;

    /// The schema of each of `names`.
    fn properties() -> Vec<Json>;

    /// The fields of the mapping `node`. With `bare`, `node` is instead the value of that one key.
    fn of(node: &Node, bare: Option<&str>) -> Self;

    fn mapping() -> Type<Self> {
        let schema = || {
            let properties: Map<_, _> =
                Self::names().into_iter().map(String::from).zip(Self::properties()).collect();
            json!({"type": "object", "properties": properties, "additionalProperties": false})
        };
        let names = LazyCell::new(Self::names);
        Type::new(schema, move |node| check_keys(node, &names).map(|()| Self::of(node, None)))
    }

    /// A mapping, or only the value of its first key.
    fn bare_or_mapping() -> Type<Self> {
        let schema = || json!({"anyOf": [Self::properties()[0], Self::mapping().schema()]});
        Type::new(schema, |node| {
            if node.is_map() {
                Self::mapping().read(node)
            } else {
                Ok(Self::of(node, Some(Self::names()[0])))
            }
        })
    }
}

pub fn property<T: 'static>(of: Type<T>, help: &str) -> Json {
    let mut schema = of.schema();
    schema["description"] = match of.absent {
        Absent::Text(default) => format!("{help} Default {default}.").into(),
        _ => help.into(),
    };
    schema
}

fn check_keys(node: &Node, names: &[&str]) -> Result<()> {
    if !node.is_map() {
        return Err(node.expected(&format!("a mapping such as {{{}: ...}}", names[0])));
    }
    let is_known = |key| names.contains(&key) || (node.is_root() && key.starts_with("x-"));
    let Some(unknown) = node.entries()?.iter().find(|entry| !is_known(entry.key())) else { return Ok(()) };
    let (key, names) = (unknown.key(), names.iter().copied());
    if unknown.is_null() && nearest(key, names.clone()).is_none() {
        // Most likely the tail of a value, perhaps a secret, that a comma cut in two.
        let message = "holds a stray word; write `key: value`, and quote a value that has a comma";
        return Err(ConfigError { line: Some(unknown.line()), ..node.error(message) });
    }
    let fix = if key.contains(':') { "put a space after the colon".into() } else { suggest(key, names) };
    Err(unknown.error(format!("unknown key; {fix}")))
}

/// One key of one mapping. Its value is read only when asked for.
pub struct Field<T> {
    entry: Entry,
    of: fn() -> Type<T>,
}

/// A field without its type, for rules that span keys.
pub struct Entry {
    name: &'static str,
    pub mapping: Node,
    pub written: Option<Node>,
}

impl<T> Deref for Field<T> {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl<T: 'static> Field<T> {
    pub fn new(node: &Node, name: &'static str, bare: Option<&str>, of: fn() -> Type<T>) -> Self {
        let written = if bare == Some(name) { Some(node) } else { node.get(name) };
        Self { entry: Entry { name, mapping: node.clone(), written: written.cloned() }, of }
    }

    /// What is written, or else the default.
    pub fn get(&self) -> Result<T> {
        let of = (self.of)();
        match (&self.written, of.absent) {
            (None, Absent::Value(value)) => Ok(value),
            (None, Absent::Text(default)) => (of.reader)(&Node::unwritten(&default)),
            _ => (of.reader)(self.require()?),
        }
    }

    /// What `read` makes of the value, if the key is written.
    pub fn read<U>(&self, read: impl FnOnce(T) -> Result<U>) -> Result<Option<U>> {
        self.written.as_ref().map(|_| read(self.get()?)).transpose()
    }
}

impl Entry {
    pub fn require(&self) -> Result<&Node> {
        self.written.as_ref().ok_or_else(|| self.error(format!("`{}` is missing; add it", self.name)))
    }

    /// An error at the key, or at its mapping if the key is left out.
    pub fn error(&self, message: impl Into<String>) -> ConfigError {
        self.written.as_ref().unwrap_or(&self.mapping).error(message)
    }
}

/// Fails on the first of `entries` that is set, since it has no effect `because`.
pub fn forbid(entries: &[&Entry], because: &str) -> Result<()> {
    entries.iter().flat_map(|entry| &entry.written).try_for_each(|node| node.forbid(because))
}

/// Fails unless exactly one of `entries` is written.
pub fn exactly_one(entries: &[&Entry]) -> Result<()> {
    let mut written = entries.iter().filter(|entry| entry.written.is_some());
    match (written.next(), written.next()) {
        (Some(_), None) => Ok(()),
        (Some(first), Some(second)) => {
            Err(second.error(format!("cannot stand beside `{}`; keep one", first.name)))
        }
        (None, _) => {
            let names: Vec<_> = entries.iter().map(|entry| entry.name).collect();
            Err(entries[0].error(format!("needs `{}`", names.join("` or `"))))
        }
    }
}
