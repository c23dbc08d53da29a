//! Redis as the fleet's store: one server, Sentinel or Cluster. Only this module sees fred.
//!
//! `client` runs a script on a shard. It asks `topology` which `node` holds the shard, and a node has a
//! `connection` for as long as it passes the `probe`. `store` and `wire` turn the limiter's steps into
//! such calls.

mod assignments;
mod bulk;
mod client;
mod connection;
mod connections;
#[cfg(test)]
mod differential;
mod endpoint;
mod error;
pub(super) mod layout;
mod node;
mod notes;
mod probe;
mod sample_call;
mod script;
mod silence;
mod status;
mod store;
#[cfg(test)]
#[path = "../../../tests/it/support/redis.rs"]
#[expect(dead_code, reason = "the integration tests use the rest")]
mod test_server;
#[cfg(test)]
mod tests;
mod topology;
mod wire;

pub use assignments::Position;
pub use bulk::KeyScan;
pub use client::Redis;
pub use error::{ChangeError, ListError, SetupError, StoreError};
pub use notes::ReplicaId;
