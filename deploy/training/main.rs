//! The load that `deploy/build` trains on. Its one argument is the binary to run.

#[expect(dead_code, reason = "the integration tests use the rest")]
#[path = "../../tests/it/support/redis.rs"]
mod redis;
mod workload;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let binary = std::env::args_os().nth(1).context("give the path of a tidegate binary")?;
    workload::train(&std::path::absolute(binary)?, &redis::Redis::start().url(), 100)
}
