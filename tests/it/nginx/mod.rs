//! `tidegate import-nginx`.

mod guards;
mod pair;
mod side_by_side;
mod translation;
