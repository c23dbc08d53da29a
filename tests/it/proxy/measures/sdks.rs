//! The `openai` and `anthropic` Python SDKs, through a proxy, to a sample model. See `tests/sdks`.

use std::process::Command;

use crate::support::{Proxy, Tool};

fn python(script: &str) -> Command {
    let root = env!("CARGO_MANIFEST_DIR");
    let mut command = Command::new(format!("{root}/target/tools/sdks/bin/python"));
    command.args(["-B", "-u", &format!("{root}/tests/sdks/{script}")]);
    command
}

#[tokio::test]
async fn the_sdks_stream_retry_and_raise_as_their_users_expect() {
    let model = Tool::start(&mut python("model.py"));
    let proxy = Proxy::start(&format!(
        "upstreams: {{model: '{}'}}
limits:
  short: {{key: 'header:x-client', rate: 100/4s, measure: llm_tokens}}
  long: {{key: 'header:x-client', rate: 100/day, measure: llm_tokens}}
  ample: {{key: 'header:x-client', rate: 100000/day, measure: llm_tokens}}
routes:
  - {{path: /short, strip_prefix: true, upstream: model, limits: short}}
  - {{path: /long, strip_prefix: true, upstream: model, limits: long}}
  - {{path: /ample, strip_prefix: true, upstream: model, limits: ample}}",
        model.said_after("listening on ").await
    ))
    .await;
    let output = python("clients.py").arg(format!("http://{}", proxy.address)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
