//! Building the YAML that is printed, and asking the configuration reader about pieces of it.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Context;
use serde_yaml::{Mapping, Value};

use crate::config::Config;

/// Leaves out what is empty, so that callers can list every key that might apply.
pub fn map<K: Into<Value>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    let entries = entries.into_iter().filter(|(_, value)| !is_empty(value));
    Value::Mapping(entries.map(|(key, value)| (key.into(), value)).collect())
}

fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value.as_sequence().is_some_and(Vec::is_empty)
        || value.as_mapping().is_some_and(Mapping::is_empty)
}

pub fn optional(value: Option<impl Into<Value>>) -> Value {
    value.map_or(Value::Null, Into::into)
}

/// A list, or its only item.
pub fn compact(items: Vec<impl Into<Value>>) -> Value {
    match <[_; 1]>::try_from(items) {
        Ok([only]) => only.into(),
        Err(items) => items.into(),
    }
}

pub fn respond(status: u16) -> Value {
    map([("status", status.into())])
}

/// A whole `proxy.yaml`, which the configuration reader has accepted.
pub fn checked_document<const N: usize>(sections: [(&str, Value); N]) -> anyhow::Result<String> {
    let text = document(sections)?;
    Config::parse(&text, Path::new("proxy.yaml")).context("the import would not be valid")?;
    Ok(text)
}

/// A blank line stands before each section.
fn document<const N: usize>(sections: [(&str, Value); N]) -> serde_yaml::Result<String> {
    let mut text = String::new();
    for section in sections.into_iter().filter(|(_, value)| !is_empty(value)) {
        text += "\n";
        for line in serde_yaml::to_string(&map([section]))?.split_inclusive('\n') {
            // The reader expands `${` and `$$`. Any other `$` is left alone, so that expressions stay legible.
            if line.contains("${") || line.contains("$$") {
                text += &line.replace('$', "$$");
            } else {
                text += line;
            }
        }
    }
    Ok(text)
}

/// Asks the configuration reader whether a file with these top-level keys is valid.
pub fn verify<const N: usize>(sections: [(&str, Value); N]) -> Result<(), String> {
    let has_routes = sections.iter().any(|(key, _)| *key == "routes");
    let mut text = document(sections).map_err(|why| why.to_string())?;
    if !has_routes {
        text += "routes: {respond: {}}";
    }
    Config::parse(&text, Path::new("")).map(drop).map_err(|error| error.message)
}

pub fn verify_route<const N: usize>(keys: [(&str, Value); N]) -> Result<(), String> {
    verify([("routes", map(keys.into_iter().chain([("upstream", "http://a".into())])))])
}

/// Named limits or upstreams. One nginx name used with different settings becomes `name`, `name-2` and so on.
#[derive(Default)]
pub struct Definitions {
    pub by_name: Mapping,
    names: HashMap<(String, Value), String>,
}

impl Definitions {
    /// The name of `definition`. Equal definitions share it if they have the same `identity`.
    pub fn name(&mut self, wanted: &str, identity: String, definition: Value) -> String {
        let name = self.names.entry((identity, definition)).or_insert_with_key(|(_, definition)| {
            let wanted: String = wanted
                .chars()
                .take(100)
                .map(|c| if c.is_ascii_alphanumeric() || "_.".contains(c) { c } else { '-' })
                .collect();
            let mut name = wanted.clone();
            for number in 2_u64.. {
                if !self.by_name.contains_key(&name) {
                    break;
                }
                name = format!("{wanted}-{number}");
            }
            self.by_name.insert(name.clone().into(), definition.clone());
            name
        });
        name.clone()
    }
}
