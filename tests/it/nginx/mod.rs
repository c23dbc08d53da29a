//! `tidegate import-nginx`.

mod side_by_side;
mod translation;
