//! Listeners that decide for another proxy.

mod configuration;
mod envoy;
mod fronts;
mod grpc;
mod import;
mod subrequest;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::Proxy;

/// A Tidegate whose only listener decides in `dialect`. `yaml` may be indented as a whole.
async fn decider(dialect: &str, yaml: &str) -> Proxy {
    let first = yaml.trim_start_matches('\n');
    let indent = &first[..first.len() - first.trim_start().len()];
    Proxy::start(&format!("{yaml}\n{indent}listen: {{address: '127.0.0.1:0', decide: {dialect}}}")).await
}

/// Runs envoy_client.py, and returns what it printed or its complaint.
fn envoy_client(arguments: [&str; 2], input: &Value) -> Result<String, String> {
    let mut python = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/protos/bin/python"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/decide/envoy_client.py")).args(arguments);
    python.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = python.spawn().expect("tests/run installs the programs that tests need");
    process.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    let output = process.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

/// The answers to `calls`, made one after another by a client generated from Envoy's protos.
fn ask(proxy: &Proxy, calls: &[Value]) -> Vec<Value> {
    let printed = envoy_client(["ask", &proxy.address.to_string()], &json!(calls));
    serde_json::from_str(&printed.unwrap()).unwrap()
}

/// `descriptors` is written like `user=ann,path=/ | user=bob`.
fn call(domain: &str, descriptors: &str) -> Value {
    let descriptor = |text: &str| {
        let entries = text.trim().split(',').map(|entry| entry.split_once('=').unwrap());
        json!({"entries": Vec::from_iter(entries.map(|(key, value)| json!({"key": key, "value": value})))})
    };
    json!({"domain": domain, "descriptors": Vec::from_iter(descriptors.split('|').map(descriptor))})
}

/// An answer written like `OVER_LIMIT: 0 of 5/HOUR over | no limit`.
fn summary(answer: &Value) -> String {
    let Some(statuses) = answer["statuses"].as_array() else { return answer.to_string() };
    let status = |status: &Value| {
        let (limit, number) = (&status["current_limit"], |value: &Value| value.as_u64().unwrap_or(0));
        let over = if status["code"] == "OK" { "" } else { " over" };
        let (left, rate) = (number(&status["limit_remaining"]), number(&limit["requests_per_unit"]));
        match limit["unit"].as_str().unwrap_or("?") {
            _ if limit.is_null() && left == 0 => format!("no limit{over}"),
            _ if limit.is_null() => format!("unlimited{over}"),
            unit => format!("{left} of {rate}/{unit}{over}"),
        }
    };
    let statuses = Vec::from_iter(statuses.iter().map(status)).join(" | ");
    format!("{}: {statuses}", answer["overall_code"].as_str().unwrap())
}

/// Makes each call in turn, and compares its answer's [`summary`].
#[track_caller]
fn expect(proxy: &Proxy, cases: &[(Value, &str)]) {
    let calls = Vec::from_iter(cases.iter().map(|(call, _)| call.clone()));
    for (at, (answer, (call, expected))) in ask(proxy, &calls).iter().zip(cases).enumerate() {
        assert_eq!(summary(answer), *expected, "call {at}: {call}");
    }
}
