//! `tidegate import-nginx`.

mod difference;
mod guards;
mod pair;
mod side_by_side;
mod translation;
