//! A concurrency limit that finds its own number from the upstream's latency and failures.
//!
//! `controller` is the pure step. It judges one `round` of requests at a time against a `baseline`.
//! `controllers` keeps one for each limit on this replica, and times requests for them.

mod baseline;
mod controller;
mod controllers;
mod round;
#[cfg(test)]
mod simulation;

pub(super) use controllers::Controllers;
pub use controllers::Stopwatch;
