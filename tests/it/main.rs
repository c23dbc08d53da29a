//! The one integration-test binary: real processes and real Redis servers on loopback.

mod support;

mod admin;
mod config;
mod deploy;
mod edge;
mod limiter;
mod nginx;
mod proxy;
mod replay;
mod stores;
