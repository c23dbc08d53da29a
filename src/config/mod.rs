//! `proxy.yaml`: read, checked and resolved into a [`Config`].

mod model;

pub use model::*;
