//! What the proxy tells its operator: metrics, the access log, who is refused most, diagnostics.
//!
//! Every request reports here, so workers share nothing on the way in. Each writes to cells and
//! buffers of its own, and whoever reads them pays for adding them up.

pub mod access_log;
mod cells;
mod diagnostics;
mod exposition;
mod meter;
mod metrics;
mod most_refused;
mod outcome;

pub use cells::{Count, LimitMeter};
pub use diagnostics::init_logs;
pub use meter::{Meter, NO_ROUTE, RouteMeter};
pub use metrics::Metrics;
pub use most_refused::{MostRefused, Refusals, RefusedClient};
pub use outcome::Outcome;
