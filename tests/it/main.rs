//! The one integration-test binary: real processes and real Redis servers on loopback.

mod support;

mod admin;
mod config;
mod decide;
mod deploy;
mod edge;
mod import_circles;
mod limiter;
mod nginx;
mod proxy;
mod replay;
mod rules;
mod stores;
