//! Limits on tokens, points and bytes.

mod bytes;
mod commands;
mod points;
mod recipes;
mod scripted;
mod sdks;
mod tokens;

use serde_json::Value;

use crate::support::{Call, Proxy, eventually};

/// Waits until the client at 127.0.0.1 has `expected` left of the limit `l`.
async fn await_remaining(proxy: &Proxy, expected: u64) {
    let folder = proxy.path("");
    let words = ["client", "show", "l", "127.0.0.1", "--json", "--admin", &proxy.admin.to_string()];
    eventually(&format!("{expected} remain"), async || {
        let (_, shown, _) = crate::config::outcome(&mut crate::config::tidegate(&folder, &words));
        let shown: Value = serde_json::from_str(&shown).unwrap();
        assert!(shown["unit"].is_string(), "{shown}");
        shown["remaining"] == expected
    })
    .await;
}

fn chat(proxy: &Proxy, max_tokens: u64) -> Call {
    let messages = serde_json::json!([{"role": "user", "content": "x".repeat(40)}]);
    let body = serde_json::json!({"model": "m", "messages": messages, "max_tokens": max_tokens});
    proxy.request("POST", "/v1/chat").header("content-type", "application/json").body(body.to_string())
}
