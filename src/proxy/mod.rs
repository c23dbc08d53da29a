//! The reverse proxy: asks [`admission`](crate::admission) about each request, and forwards it.
//!
//! A [`Worker`] makes one tower service for each connection. `handler` has that service's steps in
//! order: `headers` rewrites what crosses, `forward` reaches the upstream, and `response` makes the
//! answer, whose body `relay` follows to its end.

mod connection;
mod feedback;
mod forward;
mod handler;
mod headers;
mod measurement;
mod quota;
mod redirect;
mod relay;
mod response;
mod to_https;
mod view;
mod worker;

pub use response::Body;
pub use worker::Worker;
