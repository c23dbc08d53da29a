//! Listeners that decide for another proxy.

use strum::{EnumIter, IntoStaticStr};

/// Where the shipped snippets ask.
pub const DEFAULT_DECIDER: &str = "127.0.0.1:8081";
/// As a limit's `domain`, it stands for every one.
pub const ANY_DOMAIN: &str = "*";

/// How another proxy asks, and how it wants to be answered.
#[derive(Clone, Copy, Debug, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Dialect {
    ForwardAuth,
    Nginx,
    Envoy,
}
