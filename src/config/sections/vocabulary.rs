//! The attributes that a file names, in keys and in conditions.
//!
//! Whether `route: health` makes sense depends on a part of the file that may not have been read
//! yet. So each use is noted as it is read, and checked against the whole at the end.

use indexmap::{IndexMap, IndexSet};

use crate::config::declare::*;
use crate::config::error::{quoted, suggest};
use crate::config::model::{Attribute, Config, Expected, Test};

#[derive(Default)]
pub struct Vocabulary {
    /// Each with its first use.
    used: IndexMap<Attribute, Node>,
    /// The tests whose values must name something in the file.
    references: Vec<(Test, Node)>,
    warnings: Vec<ConfigError>,
}

impl Vocabulary {
    /// Notes that `attribute` is read, for [`Config::attributes`].
    pub fn note(&mut self, attribute: &Attribute, at: &Node) {
        self.used.entry(attribute.clone()).or_insert_with(|| at.clone());
    }

    pub fn note_test(&mut self, test: &Test, at: &Node) {
        self.note(&test.attribute, at);
        if matches!(test.attribute, Attribute::Route | Attribute::Port | Attribute::Scheme) {
            self.references.push((test.clone(), at.clone()));
        }
    }

    /// Warns if `text`, which is compared exactly, looks like a pattern.
    pub fn note_text(&mut self, text: &str, at: &Node) {
        let warning =
            || at.error("a * here stands only for itself; for a pattern, use a condition with `matches`");
        if text.contains('*') && self.warnings.last().is_none_or(|last| last.key != warning().key) {
            self.warnings.push(warning());
        }
    }

    /// Checks every use against `config`, and fills in its `attributes`.
    pub fn finish(self, config: &mut Config, warnings: &mut Vec<ConfigError>) -> Result<()> {
        let routes: IndexSet<_> = config.routes.iter().map(|route| route.name.clone()).collect();
        let ports = config.listen.iter().map(|listener| listener.address.port().to_string()).collect();
        let schemes = ["http".to_owned(), "https".to_owned()].into();
        for (Test { attribute, expected }, node) in &self.references {
            let (known, what) = match attribute {
                Attribute::Route => (&routes, "the name of a route"),
                Attribute::Port => (&ports, "the port of a listener"),
                _ => (&schemes, "a scheme"),
            };
            let Expected::OneOf(values) = expected else { continue };
            let values = values.0.iter().map(|value| String::from_utf8_lossy(value));
            if let Some(unknown) = values.filter(|value| !known.contains(&**value)).min() {
                let fix = suggest(&unknown, known.iter().map(String::as_str));
                return Err(node.error(format!("{} is not {what}; {fix}", quoted(&unknown))));
            }
        }
        if config.issuers.is_empty()
            && let Some((claim, node)) =
                self.used.iter().find(|(used, _)| matches!(used, Attribute::Claim(_)))
        {
            return Err(
                node.error(format!("`{claim}` comes only from a verified token; add `jwt` at the top level"))
            );
        }
        warnings.extend(self.warnings);
        config.attributes = self.used.into_keys().collect();
        Ok(())
    }
}

/// The attribute that is written `text`. Its complaint continues a sentence that starts with the text.
pub fn parse_attribute(text: &str) -> Result<Attribute, String> {
    let (kind, name) = text.split_once(':').map_or((text, None), |(kind, name)| (kind, Some(name.trim())));
    let fix = || suggest(kind, Attribute::forms().iter().map(String::as_str));
    Attribute::parse(kind, name)?.ok_or_else(|| format!("is not an attribute; {}", fix()))
}
