//! A host, a path or a credential has many spellings. Requests, the configuration and an operator's
//! commands all bring theirs to one canonical form here, so that they agree.

pub mod authorization;
pub mod host;
pub mod login;
pub mod path;
