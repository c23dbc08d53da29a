//! The limiter: may this client spend this much, now, under all of these rules?
//!
//! It knows nothing of HTTP. `algorithm` holds the pure steps. `memory` counts on this replica, `fleet`
//! counts with the other replicas while asking as seldom as it can, and `redis` is the store behind
//! that. Each of them hands out a `charge`, and `attempt` joins those into one answer that charges
//! every rule or none. For operators there are the `census` of clients, their `labels` and `assignments`.

mod adaptive;
mod adjustment;
mod algorithm;
mod assignment;
mod assignments;
mod attempt;
mod bit_set;
mod calendar;
mod caller;
mod census;
mod charge;
mod decision;
mod dense_map;
mod fair;
mod fleet;
mod flow;
mod labels;
mod limiter;
mod lines;
mod memory;
mod metrics;
mod pace;
mod queue;
mod reading;
mod redis;
mod rule;
mod seats;
#[cfg(test)]
mod simulation;
mod standing;
mod table;
mod wait_clock;

pub use adaptive::Stopwatch;
pub use adjustment::Adjustment;
pub use assignment::Assignment;
pub use assignments::Assignments;
pub use caller::Caller;
pub use census::Census;
pub use charge::Charges;
pub use decision::{Decision, Outcome};
pub use fair::Precedence;
pub use flow::Flow;
pub use labels::{Label, Labels};
pub use limiter::Limiter;
pub use reading::{Reading, Shed, Verdict};
pub use redis::{ChangeError, ListError, ReplicaId, SetupError, StoreError};
pub use rule::{Claim, Rule};
pub use standing::{ClientState, Standing};
