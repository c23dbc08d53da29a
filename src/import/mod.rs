//! Translators from the configuration of other proxies.

pub mod envoy;
pub mod nginx;
mod yaml;
