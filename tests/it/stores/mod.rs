//! Redis as people run it, and every way that it fails.

mod drill;
mod faults;
mod fred_traps;
mod health;
mod outage;
pub mod servers;
pub mod tls;
mod topologies;

use crate::support::{Proxy, eventually};

/// A replica that limits each `x-api-key` by `limit`, a YAML mapping's inside.
async fn replica(redis: &str, limit: &str) -> Proxy {
    let yaml = format!(
        "redis: {redis}
limits:
  l: {{key: 'header:x-api-key', {limit}}}
routes:
  - {{path: /, respond: {{status: 200}}, limits: [l]}}"
    );
    Proxy::start(&yaml).await
}

/// The `redis` value for tests in which a stall on a busy machine must not pass for an outage.
fn patient(url: &str) -> String {
    format!("{{url: '{url}', timeout: 2s}}")
}

async fn await_store(proxy: &Proxy, up: bool) {
    let shown = async || (proxy.metric("tidegate_store_up", &[]).await == 1.0) == up;
    eventually(if up { "Redis is up" } else { "Redis is down" }, shown).await;
}

async fn status(proxy: &Proxy, key: &str) -> u16 {
    proxy.get("/").header("x-api-key", key).await.status
}

/// How many of `count` requests, one after another, are admitted. The rest must be 429.
async fn admits(proxy: &Proxy, count: usize, key: &str) -> usize {
    let mut admitted = 0;
    for _ in 0..count {
        match status(proxy, key).await {
            200 => admitted += 1,
            other => assert_eq!(other, 429),
        }
    }
    admitted
}

async fn fallbacks(proxy: &Proxy) -> f64 {
    proxy.metric("tidegate_store_fallbacks_total", &[]).await
}
