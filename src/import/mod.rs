//! Translators from the configuration of other proxies.

pub mod nginx;
mod yaml;
