//! The limiter: may this client spend this much, now, under all of these rules?
//!
//! It knows nothing of HTTP. `algorithm` holds the pure steps, `table` and `memory` count on this
//! replica, `shared` counts with the fleet while asking as seldom as it can, and `redis` is the
//! store behind that. `attempt` joins them into one answer that charges every rule or none.

mod algorithm;
mod attempt;
mod decision;
mod dense_map;
mod limiter;
mod memory;
mod permit;
mod queue;
mod redis;
mod rule;
mod shared;
mod table;

pub use decision::{Decision, Outcome, Reading, Verdict};
pub use limiter::{Adjustment, Caller, Limiter};
pub use permit::Charges;
pub use redis::{ReplicaId, SetupError, StoreError};
pub use rule::{Claim, Rule};
