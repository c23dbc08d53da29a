//! A request's way from its head to its response.
//!
//! It passes the `layers` in order: observe, route, identify, limit, forward. They hand each other
//! one `exchange`, read one [`Snapshot`] of the configuration from start to end, and leave every
//! response of our own to `reply`.

mod body;
mod exchange;
mod hop_by_hop;
mod layers;
pub(crate) mod quota;
mod record;
pub(crate) mod reply;
mod rulebook;
mod ruling;
mod screen;
mod shared;
mod worker;

pub use body::Body;
pub use rulebook::{
    Account, Accounts, CompiledLimit, Head, Plan, Rejection, Routed, Rulebook, Standing, TypedClient,
    TypedKeyError,
};
pub use shared::{Shared, Snapshot};
pub use worker::Worker;
