//! The process: its start, its threads, reloads, restarts and an orderly end.
//!
//! Each worker is one thread with a runtime of its own, so a request never changes threads. The
//! first worker also accepts, reloads and serves the admin port.

mod ports;
mod reload;
mod restart;
mod run;
mod sources;
mod workers;

pub use ports::Bound;
pub use run::run;
