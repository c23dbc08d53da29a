//! Measures in `check`, `explain` and `replay`.

use serde_json::{Value, json};

use crate::config::{folder_with, outcome, tidegate};
use crate::proxy::config;

fn run(log: &str, words: &[&str]) -> String {
    let limits = "t: {rate: 1000/day, measure: llm_tokens}, b: {rate: 1kB/day, measure: bytes, shadow: true}";
    let yaml = config(limits, "{upstream: app, limits: [t, b]}");
    let folder = folder_with(&[("proxy.yaml", &yaml), ("access.log", log)]);
    let (code, stdout, stderr) = outcome(&mut tidegate(folder.path(), words));
    assert_eq!(code, 0, "{stderr}");
    stdout
}

#[test]
fn check_and_explain_name_the_unit_and_the_reservation() {
    let checked = run("", &["check"]);
    assert!(
        checked.contains("at most 1000 tokens in any") && checked.contains("at most 1000 bytes"),
        "{checked}"
    );
    let explained = run("", &["explain", "--data", r#"{"prompt": "abcd", "max_tokens": 9}"#, "http://a/"]);
    assert!(explained.contains("reserves 10 tokens"), "{explained}");
}

#[test]
fn replay_takes_the_amounts_from_our_own_log() {
    let line = |used: Value| {
        let line = json!({"time": "2027-01-01T00:00:00.000Z", "ip": "10.0.0.1", "method": "POST", "path": "/", "status": 200,
            "outcome": "forwarded", "duration_ms": 1, "bytes_in": 100, "bytes_out": 900, "used": used});
        format!("{line}\n")
    };
    let log = line(json!({"old": {"amount": 400, "unit": "tokens"}})).repeat(3) + &line(json!({}));
    let report: Value = serde_json::from_str(&run(&log, &["replay", "--json", "access.log"])).unwrap();
    let counts = |at: usize| ["refused", "not_evaluated"].map(|name| report["limits"][at][name].clone());
    assert_eq!([counts(0), counts(1)], [[1, 1], [3, 0]], "{report}");
}
