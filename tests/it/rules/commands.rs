//! What `check`, `explain` and `replay` make of conditions, tokens and bodies.

use serde_json::{Value, json};

use super::issuer::{SECRET, hs256, now};
use crate::config::{folder_with, outcome, tidegate};

const FILE: &str = "
listen: ['127.0.0.1:8080', '127.0.0.1:8081']
deny: [{'header:x-api-key': SECRET}, {port: 8081}]
limits:
  users:
    key: claim:sub
    rate: 5/h
    overrides: [{name: pro, when: {'claim:plan': [pro, team]}, rate: 9/h}, {name: beta, when: {'header:x-beta': '1'}, rate: 7/h}]
  logins: {key: 'body:email', rate: 5/h, reveal_keys: true, when: {method: POST}}
  bots: {rate: 1/h, when: {'header:user-agent': {matches: bot}}, unless: {path: /robots.txt}}
routes:
  - {name: canary, when: {'cookie:canary': {present: true}}, respond: {}}
  - {name: site, limits: [users, logins, bots], respond: {}}
  - {path: /staff, allow: {ip: 10.0.0.0/8}, respond: {}}
";

fn run(words: &[&str], log: &str) -> String {
    let folder =
        folder_with(&[("proxy.yaml", &format!("jwt: {{secret: '{SECRET}'}}{FILE}")), ("access.log", log)]);
    let (code, stdout, stderr) = outcome(&mut tidegate(folder.path(), words));
    assert_eq!(code, 0, "{stderr}");
    assert!(!stdout.contains("SECRET") && !stdout.contains(SECRET) && !stdout.contains("eyJ"), "{stdout}");
    stdout
}

fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase}\n{text}");
    }
}

#[test]
fn check_reads_conditions_back_and_says_what_a_client_could_send() {
    let text = run(&["check"], "");
    assert_says(
        &text,
        &[
            "A request gets 403 if the x-api-key header is the listed value, or else the port is \"8081\".",
            "Plan pro (when the plan claim is \"pro\" or \"team\") gets",
            "That plan rests on the x-beta header, which any client could send.",
            "It applies when the user-agent header matches /bot/, unless the path is under /robots.txt.",
            "It is taken when the canary cookie is present.",
            "A request gets 403 unless the client address is in 10.0.0.0/8.",
        ],
    );
    assert!(!text.contains("rests on the plan claim"));
}

#[test]
fn a_star_in_text_draws_a_warning() {
    for line in [
        "deny: {host: '*.a.test'}",
        "limits: {l: {key: bearer, rate: 1/s, all_routes: true, exempt: {keys: 'a*'}}}",
    ] {
        let folder = folder_with(&[("proxy.yaml", &format!("{line}\nroutes: {{respond: {{}}}}"))]);
        assert_says(&outcome(&mut tidegate(folder.path(), &["check"])).2, &["warning", "`matches`"]);
    }
}

#[test]
fn explain_says_which_conditions_held_and_why_a_token_failed() {
    let header = |claims: Value| format!("-HAuthorization: Bearer {}", hs256(claims));
    let text =
        run(&["explain", &header(json!({"sub": "ann", "plan": "team"})), "-d", "email=Ann@a.test", "/"], "");
    assert_says(
        &text,
        &[
            "Token    verified",
            "canary is passed over",
            "plan pro: `when` holds",
            "key body:email = ann@a.test",
            "bots: does not apply",
            "the user-agent header matches /bot/: no",
        ],
    );
    assert_says(&run(&["explain", &header(json!({"exp": now() - 99})), "/"], ""), &["it has expired"]);
    assert_says(&run(&["explain", "-d", "{", "/"], ""), &["400 Bad Request: the request body is malformed"]);
    assert_says(&run(&["explain", "/staff"], ""), &["`allow` does not hold", "403 Forbidden"]);
    assert_says(&run(&["explain", "http://a.test:8081/"], ""), &["`deny` holds", "403 Forbidden"]);
}

#[test]
fn replay_evaluates_what_a_log_holds_and_counts_the_rest() {
    let requests = [
        ("GET /", "a bot"),
        ("GET /", "a bot"),
        ("GET /robots.txt", "a bot"),
        ("POST /", "curl"),
        ("GET /staff", "curl"),
    ];
    let line = |(request, agent)| {
        format!("192.0.2.1 - - [01/Jan/2026:00:00:00 +0000] \"{request} HTTP/1.1\" 200 1 \"-\" \"{agent}\"\n")
    };
    let report: Value =
        serde_json::from_str(&run(&["replay", "--json", "access.log"], &requests.map(line).concat()))
            .unwrap();
    assert_eq!([&report["refused"], &report["rejected"], &report["undecided"]], [1, 1, 4]);
    let column =
        |name| Vec::from_iter(report["limits"].as_array().unwrap().iter().map(|limit| limit[name].clone()));
    assert_eq!(column("not_evaluated"), [4, 1, 0]);
    assert_eq!(column("requests"), [0, 0, 2]);
}
