//! What a section needs to declare its keys and read them.

mod fields;
mod types;

pub(crate) use self::{fields::*, types::*};
pub(crate) use super::error::{ConfigError, Result};
pub(crate) use super::yaml::Node;
