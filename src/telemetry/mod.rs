//! What the proxy tells its operator: metrics, the access log, who is refused most, diagnostics.
//!
//! Every request reports here, so workers share nothing on the way in. Each writes to cells and
//! buffers of its own, and whoever reads them pays for adding them up.

pub mod access_log;
mod exposition;
mod meter;
mod metrics;
mod most_refused;

use std::io::{self, IsTerminal};

use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

pub use meter::{LimitMeter, Meter, RouteMeter};
pub use metrics::Metrics;
pub use most_refused::{MostRefused, Refusals, RefusedClient};

/// The `route` label of a request that matched none.
pub const NO_ROUTE: &str = "(none)";

/// Who answered a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The upstream, whatever its status.
    Forwarded,
    /// A limit, with a refusal or its `on_limit`.
    Limited,
    /// A `respond` in the configuration.
    Responded,
    /// Nobody could: a bad request, no route, a failed upstream, a client that left.
    Error,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Forwarded => "forwarded",
            Self::Limited => "limited",
            Self::Responded => "responded",
            Self::Error => "error",
        }
    }
}

/// Sends diagnostics to stderr, at the level in `RUST_LOG` or else `info`.
pub fn init_logs() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // These print what they send and receive: passwords, and headers that hold keys.
    let filter = ["fred=off", "redis_protocol=off", "h2=off"]
        .iter()
        .filter_map(|directive| directive.parse().ok())
        .fold(filter, EnvFilter::add_directive);
    // An application that has a subscriber already keeps it.
    let _ = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .try_init();
}
