//! The file as a whole: loading it, and its schema.

use std::path::Path;

use serde_json::{Value, json};

use super::declare::Section;
use super::error::{ConfigError, Result};
use super::model::Config;
use super::sections::{self, TopFields};
use super::text::text_file;
use super::yaml;

/// The `proxy.yaml` that comes with Tidegate.
pub const SHIPPED: &str = include_str!("../../proxy.yaml");

const MAX_FILE_MIB: u64 = 16;

/// A valid configuration, and what looks unintended in it.
#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    /// Each starts with its file and line.
    pub warnings: Vec<String>,
}

impl Config {
    pub fn load(file: &Path) -> Result<Loaded> {
        Self::parse(&text_of(file)?, file)
    }

    /// Reads `text` as if it were the file `origin`: errors name it and relative paths start
    /// from its folder.
    pub fn parse(text: &str, origin: &Path) -> Result<Loaded> {
        let mut warnings = Vec::new();
        let config = yaml::parse(text.trim_start_matches('\u{feff}'))
            .and_then(|root| sections::read(&root, origin, &mut warnings))
            .map_err(|error| error.in_file(origin))?;
        let warnings = warnings.into_iter().map(|warning| warning.in_file(origin).to_string()).collect();
        Ok(Loaded { config, warnings })
    }
}

fn text_of(file: &Path) -> Result<String> {
    text_file(file, MAX_FILE_MIB)
        .map_err(|why| ConfigError::new(None, format!("cannot be read: {why}")).in_file(file))
}

/// Another program's file, for an importer. In it `${NAME}` is plain text.
pub(crate) fn foreign_yaml(file: &Path) -> Result<yaml::Node> {
    yaml::parse(&text_of(file)?.replace('$', "$$"))
}

/// Lets an editor complete and check the file. Rules that span keys are left to [`Config::parse`].
pub fn json_schema() -> Value {
    let mut schema = TopFields::mapping().schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Tidegate proxy.yaml".into();
    // Only a file whose listeners all decide can do without routes.
    schema["anyOf"] = json!([{"required": ["routes"]}, {"required": ["listen"]}]);
    schema["patternProperties"] = json!({"^x-": {}});
    schema
}
