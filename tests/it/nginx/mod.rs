//! `tidegate import-nginx`.

mod translation;
