//! `tidegate explain`.

use std::process::Command;

use super::config;

fn explain(arguments: &[&str]) -> String {
    let limits = "per-key: {key: 'header:x-api-key', rate: 5/min, exempt: {keys: monitor}, \
                  overrides: [{name: pro, keys: secret, rate: 50/min}]}, per-ip: {rate: 9/s}";
    let route = "{name: sign-in, path: /login, methods: POST, upstream: app, limits: [per-key, per-ip]}";
    explain_under(&(config(limits, route) + "trusted_proxies: 10.0.0.0/8"), arguments)
}

fn explain_under(yaml: &str, arguments: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, yaml).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    let output = command.args(["explain", "-c"]).arg(file.path()).args(arguments).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn it_names_the_route_the_client_and_the_plan_but_not_the_key() {
    let headers = ["-H", "X-Api-Key: secret", "-H", "x-forwarded-for: 192.0.2.7"];
    let text = explain(&[&headers[..], &["-X", "post", "--ip", "10.0.0.1", "a.test/%4cogin"]].concat());
    for words in
        ["192.0.2.7, from x-forwarded-for", "sign-in", "override pro", "50/min", "key ip = 192.0.2.7"]
    {
        assert!(text.contains(words), "{words}\n{text}");
    }
    assert!(!text.contains("secret"));
}

#[test]
fn it_says_why_a_request_is_not_counted() {
    for (arguments, words) in [
        (&["/login"][..], "404 Not Found"),
        (&["-XPOST", "-Hx-api-key:monitor", "/login"], "per-key: the client is exempt"),
        (&["-XPOST", "-Hx-api-key:a", "-Hx-api-key:b", "/login"], "400 Bad Request"),
        (&["-XPOST", "-Hx_api_key:a", "/login"], "the address stands in"),
        (&["-Hsecret", "/login"], "error: -H number 1"),
    ] {
        let text = explain(arguments);
        assert!(text.contains(words), "{words}\n{text}");
    }
}

#[test]
fn a_diverted_request_is_shown_with_the_path_that_is_forwarded() {
    let limit = "l: {rate: 1/s, on_limit: {upstream: 'http://cache'}}";
    let yaml = config(limit, "{path: /v1, strip_prefix: true, upstream: app, limits: l}");
    let text = explain_under(&yaml, &["/v1/a/../b"]);
    assert!(text.contains("past the limit, sent to http://cache:80 as /b\n"), "{text}");
}

#[test]
fn it_shows_each_value_of_a_cookie_and_an_unreadable_address() {
    let limits = config("l: {key: 'cookie:sid', rate: 1/s, reveal_keys: true}", "{upstream: app, limits: l}");
    let arguments = ["--ip", "10.0.0.1", "-Hx-forwarded-for: unknown", "-Hcookie: sid=a; sid=b", "/"];
    let text = explain_under(&(limits + "trusted_proxies: 10.0.0.1"), &arguments);
    for words in ["no client can be read in x-forwarded-for", "key cookie:sid = a\n", "key cookie:sid = b\n"]
    {
        assert!(text.contains(words), "{words}\n{text}");
    }
}

#[test]
fn it_names_the_class_in_which_a_request_waits_for_a_slot() {
    let yaml = super::one_limit(
        "key: global, concurrency: {adaptive: {min: 4, max: 9}}, max_wait: 1s, fair_by: bearer, \
         priority: [{path: /pay}, {method: GET}]",
    );
    let text = explain_under(&yaml, &["/cart"]);
    assert!(text.contains("priority 2 of 3, shared by bearer (missing, so the address stands in)"), "{text}");
    assert!(text.contains("adaptive: as few as 4"), "{text}");
}
