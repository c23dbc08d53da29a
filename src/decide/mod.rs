//! Listeners that decide for another proxy, and forward nothing.
//!
//! A team that has a proxy will not replace it to get a limit. So that proxy asks a *question* about
//! each request, in its own *dialect*, and this module puts the question to
//! [`admission`](crate::admission) and translates the answer. `subrequest` serves the dialects that
//! ask over plain HTTP, and `envoy` the one that asks over `grpc`.

mod body;
mod envoy;
mod grpc;
mod subrequest;
mod view;
mod worker;

pub use worker::Worker;
