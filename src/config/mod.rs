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
#[cfg(feature = "server")]
pub(crate) use text::{BYTE_ORDER_MARK, capped_file};
pub use tls::{Trust, crypto_provider, read_pem, tls_problem};

// The reader of the file.
#[cfg(feature = "server")]
pub(crate) mod declare;
#[cfg(feature = "server")]
mod error;
#[cfg(feature = "server")]
mod load;
#[cfg(feature = "server")]
mod sections;
#[cfg(feature = "server")]
mod units;
#[cfg(feature = "server")]
mod yaml;

#[cfg(feature = "server")]
pub use error::ConfigError;
#[cfg(feature = "server")]
pub(crate) use load::foreign_yaml;
#[cfg(feature = "server")]
pub use load::{Loaded, SHIPPED, json_schema};
#[cfg(feature = "server")]
pub use sections::{Description, keys_in_file};
#[cfg(feature = "server")]
pub use units::parse_duration;
