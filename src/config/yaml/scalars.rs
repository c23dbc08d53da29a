//! Reads the text of every key and value with `serde_yaml`, following the outline.

use std::fmt;
use std::iter::Peekable;
use std::slice::IterMut;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::outline::{Kind, Token};
use crate::config::error::ConfigError;

const AMBIGUOUS: &str = "ambiguous syntax";

/// Fills in each [`Kind::Scalar`] of `outline`.
pub fn read(text: &str, outline: &mut [Token]) -> Result<(), ConfigError> {
    let root = Next { tokens: &mut outline.iter_mut().peekable(), is_key: false };
    root.deserialize(serde_yaml::Deserializer::from_str(text)).map_err(|error| {
        ConfigError::new(error.location().map(|at| at.line()), format!("not valid YAML: {error}"))
    })
}

/// Reads what the next token starts.
struct Next<'a, 't> {
    tokens: &'a mut Peekable<IterMut<'t, Token>>,
    is_key: bool,
}

impl<'t> Next<'_, 't> {
    fn child(&mut self, is_key: bool) -> Next<'_, 't> {
        Next { tokens: self.tokens, is_key }
    }

    fn end<E: Error>(self) -> Result<(), E> {
        match self.tokens.next() {
            Some(Token { kind: Kind::End, .. }) => Ok(()),
            _ => Err(E::custom(AMBIGUOUS)),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Next<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        match self.tokens.next().map(|token| &mut token.kind) {
            // As a key, `null` is a word like any other.
            Some(Kind::Scalar(text)) if self.is_key => String::deserialize(yaml).map(|key| *text = Some(key)),
            Some(Kind::Scalar(text)) => Option::deserialize(yaml).map(|value| *text = value),
            Some(Kind::List) => yaml.deserialize_seq(self),
            Some(Kind::Map) => yaml.deserialize_map(self),
            // `serde_yaml` would follow an alias to the wrong anchor if its name is defined twice.
            Some(Kind::Alias(_)) => IgnoredAny::deserialize(yaml).map(drop),
            Some(Kind::End) | None => Err(Error::custom(AMBIGUOUS)),
        }
    }
}

impl<'de> Visitor<'de> for Next<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(self.child(false))?.is_some() {}
        self.end()
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while map.next_key_seed(self.child(true))?.is_some() {
            map.next_value_seed(self.child(false))?;
        }
        self.end()
    }
}
