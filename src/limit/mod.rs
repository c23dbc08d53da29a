//! The limit module.
