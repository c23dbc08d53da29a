//! Replicas that each adapt alone, in front of one simulated upstream.
//!
//! `cargo test --lib adaptive::simulation::cases::the_published -- --nocapture` prints the comparison
//! with two published designs.

mod cases;
mod line;
mod rivals;
mod world;
