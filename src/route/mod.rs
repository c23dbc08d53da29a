//! The route module.
