//! `proxy.yaml`: read, checked and resolved into a [`Config`].
//!
//! Text becomes a tree that remembers its lines (`yaml`), and the tree becomes the model (`read`).
//! `vocabulary` lists the keys once, for both the reader and the JSON Schema.

mod describe;
mod error;
mod model;
mod read;
mod schema;
mod spelling;
mod text;
mod tls;
mod units;
mod vocabulary;
mod yaml;

use std::path::Path;

pub use describe::Description;
pub use error::ConfigError;
pub use model::*;
pub use schema::json_schema;
pub(crate) use text::text_file;
pub use tls::{Trust, crypto_provider, read_pem, tls_problem};
pub use units::{Span, parse_duration};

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
    pub fn load(file: &Path) -> Result<Loaded, ConfigError> {
        let text = text_file(file, MAX_FILE_MIB)
            .map_err(|why| error::Mistake::in_file(format!("cannot be read: {why}")).of(file))?;
        Self::parse(&text, file)
    }

    /// Reads `text` as if it were the file `origin`: errors name it and relative paths start
    /// from its folder.
    pub fn parse(text: &str, origin: &Path) -> Result<Loaded, ConfigError> {
        yaml::parse(text.trim_start_matches('\u{feff}'))
            .and_then(|root| read::config(&root, origin))
            .map_err(|mistake| mistake.of(origin))
    }
}
