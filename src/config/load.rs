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
        let text = text_file(file, MAX_FILE_MIB)
            .map_err(|why| ConfigError::new(None, format!("cannot be read: {why}")).in_file(file))?;
        Self::parse(&text, file)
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

/// Lets an editor complete and check the file. Rules that span keys are left to [`Config::parse`].
pub fn json_schema() -> Value {
    let mut schema = TopFields::mapping().schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Tidegate proxy.yaml".into();
    schema["required"] = json!(["routes"]);
    schema["patternProperties"] = json!({"^x-": {}});
    schema
}
