//! Finds fields in JSON without building a tree, which would hide a repeated key and cost memory.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::found::{COMPOUND, Found};
use crate::canonical::login;

/// `serde_json` refuses more than 128 levels.
pub fn search(text: &[u8], found: &mut Found) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_slice(text);
    Place { found, name: Some("") }.deserialize(&mut json)?;
    json.end()
}

/// One value. A list's members are each taken for the list itself.
struct Place<'a, 'w> {
    found: &'a mut Found<'w>,
    /// `None` where nothing is wanted.
    name: Option<&'a str>,
}

impl Place<'_, '_> {
    fn add<E>(&mut self, value: impl fmt::Display) -> Result<(), E> {
        if let Some(name) = self.name.filter(|name| self.found.wants(name)) {
            self.found.add(name, &value.to_string());
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Place<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Place<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(mut self, value: bool) -> Result<(), E> {
        self.add(value)
    }

    fn visit_i64<E>(mut self, value: i64) -> Result<(), E> {
        self.add(value)
    }

    fn visit_u64<E>(mut self, value: u64) -> Result<(), E> {
        self.add(value)
    }

    fn visit_f64<E>(mut self, value: f64) -> Result<(), E> {
        self.add(value)
    }

    fn visit_str<E>(mut self, value: &str) -> Result<(), E> {
        self.add(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Place { found: self.found, name: self.name })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        self.add(COMPOUND)?;
        while let Some(key) = map.next_key::<String>()? {
            let name = self.name.map(|parent| match parent {
                "" => login::matched_text(&key),
                _ => format!("{parent}.{}", login::matched_text(&key)),
            });
            let name = name.as_deref().filter(|name| self.found.leads_to_wanted(name));
            map.next_value_seed(Place { found: self.found, name })?;
        }
        Ok(())
    }
}
