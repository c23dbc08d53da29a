//! A rate-limiting HTTP reverse proxy whose limits are exact across a fleet.
//!
//! To limit inside your own application, start at [`embed`]. The other modules are the parts of
//! the `tidegate` binary, listed so that each imports only from those below it.

pub mod cli;

pub mod server;

pub mod admin;
pub mod embed;
pub mod import;
pub mod replay;

pub mod proxy;

mod body;
pub mod replica;

pub mod admission;

pub mod limit;
pub mod listen;
pub mod route;
pub mod upstream;

mod batched_socket;
pub mod canonical;
mod capacity;
pub mod clock;
pub mod config;
pub mod fingerprint;
mod grpc;
mod hop_by_hop;
mod problem;
pub mod telemetry;
