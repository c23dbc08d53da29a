//! One client's state under one rule, and the steps on it: advance, judge, charge, settle.
//!
//! The steps read no clock and know no store. `lua/` holds their twin, which only decides and
//! writes: Redis returns the state that it judged, and every figure a client sees is derived here.

mod bucket;
mod counter;
mod runs;
mod state;
mod terms;
#[cfg(test)]
pub(super) mod tests;

pub(super) use bucket::Bucket;
pub(super) use counter::{Counter, Total};
pub(super) use runs::Runs;
pub(super) use state::{Receipt, State, Usage};
pub(super) use terms::{LEASE_LIFE, Purpose, Terms};
