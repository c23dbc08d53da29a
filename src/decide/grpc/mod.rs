//! As much of a gRPC server as Envoy's service needs, and the two services that tools expect beside it.
//!
//! A gRPC framework would cost more than the decision does. A call is only an HTTP/2 request whose
//! body holds messages with a length in front, so it is served by the listener as it is.

pub mod health;
pub mod reflection;
pub mod schema;
pub mod wire;
