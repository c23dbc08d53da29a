//! The admin port: probes and metrics for machines, a dashboard and its API for people.
//!
//! An operator reaches one replica and needs to see and steer them all. So each replica posts
//! small notes in Redis (`history`, `health`, `bans`, `local_changes`), and the one that is asked reads
//! them. None of this is on a request's path: it samples the counters that are kept anyway.

mod access;
mod assets;
mod bans;
mod clients;
mod csv;
mod gather;
mod gauges;
mod health;
mod history;
mod listing;
mod local_changes;
mod notes;
mod overload;
mod overview;
mod query;
mod refused;
mod reply;
mod server;
mod status;
mod traffic;
mod verb;

pub use csv::Csv;
pub use listing::{ListQuery, Page, parse_percentage};
pub use query::{MAX_KEYS, Query};
pub use server::serve;
pub use status::ClientStatus;
pub use verb::Verb;
