//! The reverse proxy: asks [`admission`](crate::admission) about each request, and forwards it.
//!
//! A [`Worker`] makes one tower service for each connection. `handler` has that service's steps in
//! order, `headers` rewrites what crosses, and `forward` reaches the upstream.

mod connection;
mod forward;
mod handler;
mod headers;
mod view;
mod worker;

pub use handler::Body;
pub use worker::Worker;
