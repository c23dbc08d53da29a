//! What an operator can do to one client.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Adjustment {
    Look,
    /// Forgets what was used, and any ban.
    Reset,
    Ban(Duration),
    Unban,
    /// Counts this many more permits as used.
    Charge(u64),
}
