//! The harness: a real `tidegate` process, an upstream to put behind it, and a client.

mod client;
mod echo;
mod proxy;
pub mod redis;
mod tool;

use std::time::Duration;

pub use client::{Call, Raw, Reply};
pub use echo::{Echo, closed_port};
pub use proxy::Proxy;
pub use tool::Tool;

/// Generous, since tests share a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `condition` holds, and fails the test with `what` if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while !condition().await {
        assert!(tokio::time::Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
