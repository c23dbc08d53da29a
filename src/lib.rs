//! A rate-limiting HTTP reverse proxy whose limits are exact across a fleet.
//!
//! To limit inside your own application, start at [`embed`]. The other modules are the parts of
//! the `tidegate` binary, listed so that each imports only from those below it.

// Without the server, parts of the shared modules have no caller. The full build finds dead code.
#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]

#[cfg(feature = "server")]
pub mod cli;

#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "server")]
pub mod admin;
#[cfg(feature = "server")]
pub mod decide;
pub mod embed;
#[cfg(feature = "server")]
pub mod import;
#[cfg(feature = "server")]
pub mod replay;

#[cfg(feature = "server")]
pub mod proxy;

mod body;
#[cfg(feature = "server")]
pub mod replica;
#[cfg(feature = "server")]
mod view;

#[cfg(feature = "server")]
pub mod inspect;

pub mod admission;

#[cfg(feature = "server")]
pub mod measure;

pub mod limit;
#[cfg(feature = "server")]
pub mod listen;
pub mod route;
#[cfg(feature = "server")]
pub mod upstream;

#[cfg(feature = "server")]
mod batched_socket;
mod boxed;
pub mod canonical;
mod capacity;
#[cfg(feature = "server")]
pub mod client_body;
pub mod clock;
pub mod config;
pub mod fingerprint;
mod grpc;
mod hop_by_hop;
#[cfg(feature = "server")]
mod jwt;
pub mod pattern;
#[cfg(feature = "server")]
mod prefetch;
mod problem;
#[cfg(feature = "server")]
pub mod telemetry;
