//! The admin port, and the commands and the page that use it.

mod access;
mod browser;
mod clients;
mod dashboard;
mod demo;
mod fleet;
mod openapi;
mod overview;
mod quota;
mod usage;

use std::process::Output;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::redis::Redis;
use crate::support::{Call, Proxy, Reply, eventually};

const TOKEN: &str = "a-long-enough-secret";

/// A configuration whose one route answers by itself, under the limit `l`, keyed by a header.
fn limiting(options: &str, top_level: &str) -> String {
    format!(
        "limits: {{l: {{key: 'header:x-api-key', {options}}}}}\n\
         routes: [{{name: api, path: /, respond: {{status: 200}}, limits: [l]}}]\n\
         {top_level}"
    )
}

async fn limited(options: &str, top_level: &str) -> Proxy {
    Proxy::start(&limiting(options, top_level)).await
}

fn admin_with_token(ip: &str) -> String {
    format!("admin: {{address: '{ip}:0', token: {TOKEN}}}")
}

/// With a timeout that a loaded machine does not reach.
fn sharing(redis: &Redis) -> String {
    format!("redis: {{url: '{}', timeout: 10s}}", redis.url())
}

async fn statuses(proxy: &Proxy, key: &str, count: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..count {
        statuses.push(proxy.get("/").header("x-api-key", key).await.status);
    }
    statuses
}

async fn post(proxy: &Proxy, verb: &str, body: Value) -> Reply {
    Call::new(proxy.admin, "POST", &format!("/api/client/{verb}"))
        .header("content-type", "application/json")
        .body(body.to_string())
        .await
}

/// Runs `tidegate client`.
async fn client(proxy: &Proxy, arguments: &str, token: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    command.arg("client").args(arguments.split(' ')).env("TIDEGATE_ADMIN_TOKEN", token);
    command.arg(format!("--admin=http://{}", proxy.admin)).output().await.unwrap()
}

async fn answer(proxy: &Proxy, arguments: &str) -> Value {
    let output = client(proxy, &format!("{arguments} --json"), "").await;
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

async fn show(proxy: &Proxy, key: &str) -> Value {
    post(proxy, "show", json!({"limit": "l", "key": key})).await.json()
}

/// One field of each client in a list.
fn column(list: &Value, field: &str) -> Value {
    list["clients"].as_array().unwrap().iter().map(|client| client[field].clone()).collect()
}

/// The first overview for which `wanted` holds.
async fn overview_when(proxy: &Proxy, query: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    let mut overview = Value::Null;
    eventually("the overview shows it", async || {
        let target = format!("/api/overview?{query}");
        overview = Call::new(proxy.admin, "GET", &target).await.json();
        wanted(&overview)
    })
    .await;
    overview
}
