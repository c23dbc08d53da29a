//! Passwords and tokens.

use std::fmt;

/// Text that must not reach a log, so it has no `Display` and an empty `Debug`.
#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
