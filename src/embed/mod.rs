//! The embed module.
