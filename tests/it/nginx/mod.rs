//! `tidegate import-nginx`.

mod guards;
mod side_by_side;
mod translation;
