//! Gathers the values of the wanted fields of a body, in their normal form.

use crate::admission::Fields;
use crate::canonical::login;

/// Stands for a value that has members. It is present, but names nobody in particular.
pub const COMPOUND: &str = "{}";

pub struct Found<'a> {
    /// In their normal form, with a dot between levels.
    wanted: &'a [String],
    pub fields: Fields,
}

impl<'a> Found<'a> {
    pub fn new(wanted: &'a [String]) -> Self {
        Self { wanted, fields: Fields::default() }
    }

    pub fn wants(&self, name: &str) -> bool {
        self.wanted.iter().any(|wanted| wanted == name)
    }

    /// Whether `name`, or a field beneath it, is wanted.
    pub fn leads_to_wanted(&self, name: &str) -> bool {
        self.wanted.iter().any(|wanted| wanted == name || is_beneath(wanted, name))
    }

    pub fn add(&mut self, name: &str, value: &str) {
        // Two values make a field ambiguous, and more would only take memory.
        if self.wants(name) && self.fields.get(name).len() < 2 {
            self.fields.add(name, login::matched_text(value).as_bytes());
        }
    }
}

fn is_beneath(name: &str, parent: &str) -> bool {
    name.strip_prefix(parent).is_some_and(|rest| rest.starts_with('.'))
}
