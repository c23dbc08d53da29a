//! The admin port, and the commands and the page that use it.

mod access;
mod browser;
mod clients;
mod dashboard;
mod demo;
mod overview;

use serde_json::Value;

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
