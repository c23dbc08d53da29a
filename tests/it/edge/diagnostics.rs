//! What the most talkative log level gives away.

use std::process::Command;

use super::Http2;
use crate::support::redis::Redis;
use crate::support::{Tool, closed_port};

#[tokio::test]
async fn no_log_level_prints_a_key_or_the_redis_password() {
    let redis = Redis::with("requirepass hunter2");
    let (upstream, _reserved) = closed_port();
    let mut run = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    run.args(["run", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--rate=0/s"]);
    run.arg("--key=header:x-api-key").arg(format!("--upstream=http://{upstream}"));
    run.arg(format!("--redis=redis://:hunter2@127.0.0.1:{}", redis.port));
    let tidegate = Tool::start(run.env("RUST_LOG", "trace"));

    let client = Http2::connect(tidegate.said_after("listening address=").await.parse().unwrap()).await;
    assert_eq!(client.get("/", &[("x-api-key", "sesame")]).await.status, 429);
    let log = tidegate.output();
    assert!(!log.contains("sesame") && !log.contains("hunter2"));
}
