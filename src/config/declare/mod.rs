//! What a section needs to declare its keys and read them.

mod fields;
mod types;

pub(super) use self::{fields::*, types::*};
pub(super) use super::error::{ConfigError, Result};
pub(super) use super::yaml::Node;
