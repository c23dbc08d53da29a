//! `proxy.yaml`: read, checked and resolved into a [`Config`].
//!
//! Text becomes a tree that remembers its lines (`yaml`), and the tree becomes the `model`. Each of
//! the `sections` declares its keys once (`declare`), for the reader and the schema.

// What the library needs. It imports nothing from the second group.
mod model;
mod text;
mod tls;

pub use model::*;
pub(crate) use text::text_file;
pub use tls::{Trust, crypto_provider, read_pem, tls_problem};

// The reader of the file.
mod declare;
mod error;
mod load;
mod sections;
mod units;
mod yaml;

pub use error::ConfigError;
pub use load::{Loaded, SHIPPED, json_schema};
pub use sections::Description;
pub use units::parse_duration;
