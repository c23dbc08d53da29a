//! How a concurrency limit orders the requests that wait for its slots.

use super::attribute::Attribute;
use super::condition::Condition;

/// The most conditions in `priority`.
pub const MAX_CLASSES: usize = 32;

#[derive(Clone, Debug)]
pub struct Sharing {
    /// What tells the clients apart that share one key's slots.
    pub fair_by: Attribute,
    /// From the most important down. A request that meets none comes last.
    pub priority: Vec<Condition>,
}
