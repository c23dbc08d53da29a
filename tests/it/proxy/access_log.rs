//! One line for each request, and no secret in it.

use std::fs;

use serde_json::Value;
use tidegate::fingerprint::Fingerprint;
use tidegate::telemetry::access_log::Entry;

use super::{Site, config, one_limit};
use crate::support::eventually;

pub async fn logging(yaml: String) -> Site {
    Site::start(&(yaml + "access_log: access.log\nworkers: 1")).await
}

pub async fn lines(site: &Site, count: usize) -> Vec<Value> {
    let read = || fs::read_to_string(site.path("access.log")).unwrap_or_default();
    eventually("the lines are written", async || read().matches('\n').count() == count).await;
    let parse = |line| serde_json::from_str::<Entry>(line).and(serde_json::from_str(line)).unwrap();
    read().lines().map(parse).collect()
}

#[tokio::test]
async fn a_line_says_what_happened_to_whom() {
    let site = logging(one_limit("key: 'header:x-api-key', rate: 1/day, reveal_keys: true")).await;
    let (key, before) = ("a \"b\"\\", jiff::Timestamp::now());
    site.admits(2, || site.keyed(key)).await;
    let lines = lines(&site, 2).await;
    let fields =
        |line: &Value| ["ip", "route", "outcome", "limit", "decision", "key"].map(|name| line[name].clone());
    assert_eq!(fields(&lines[0]), ["127.0.0.1", "all", "forwarded", "l", "allowed", key]);
    assert_eq!(fields(&lines[1]), ["127.0.0.1", "all", "limited", "l", "refused", key]);
    assert_eq!(lines[1]["client"], Fingerprint::of(key).to_string());
    assert!(lines[0]["upstream_ms"].as_f64().unwrap() <= lines[0]["duration_ms"].as_f64().unwrap());
    let time: jiff::Timestamp = lines[0]["time"].as_str().unwrap().parse().unwrap();
    assert!(time.duration_since(before).abs().as_secs() < 60);
}

#[tokio::test]
async fn a_key_is_kept_out_wherever_it_travels() {
    let limits = "token: {key: 'query:t', rate: 9/s}, hook: {key: path, rate: 9/s}";
    let routes = "{upstream: app, limits: token}, {path: /hooks, upstream: app, limits: hook}";
    let site = logging(config(limits, routes)).await;
    for target in [
        "/a?t=secret",
        "/a/s%65cret/b;id=secret?t=secret",
        "/a/secret-key.png?t=secret-key",
        "/hooks%2Fsecret",
    ] {
        site.get(target).await;
    }
    let lines = lines(&site, 4).await;
    assert_eq!(
        lines.iter().map(|line| &line["path"]).collect::<Vec<_>>(),
        ["/a", "/a/*/b", "/a/*", "/hooks/*"]
    );
    assert!(!format!("{lines:?}{}", site.log()).contains("secret"));
}

#[tokio::test]
async fn a_key_is_kept_out_where_no_limit_counts_it() {
    let routes = "{path: /a, upstream: app, limits: l}, {path: /free, upstream: app}";
    let site = logging(config("l: {key: 'header:x-api-key', rate: 9/s}", routes)).await;
    for target in ["/a/sec/ret/b", "/free/sec%2Fret", "/none/sec/ret"] {
        site.get(target).header("x-api-key", "sec/ret").await;
    }
    site.get("/a/one").header("x-api-key", "one").header("x-api-key", "two").await;
    let paths = Vec::from_iter(lines(&site, 4).await.iter().map(|line| line["path"].clone()));
    assert_eq!(paths, ["/a/*/*/b", "/free/*", "/none/*/*", "/a/*"]);

    let routes = "{path: /hooks, methods: POST, upstream: app, limits: l}, {methods: GET, upstream: app}";
    let site = logging(config("l: {key: path, rate: 9/s}", routes)).await;
    for (method, target) in [("GET", "/hooks/secret"), ("PUT", "/hoks/secret"), ("GET", "/about")] {
        site.request(method, target).await;
    }
    let paths = Vec::from_iter(lines(&site, 3).await.iter().map(|line| line["path"].clone()));
    assert_eq!(paths, ["/*/*", "/*/*", "/about"]);
}

#[tokio::test]
async fn a_host_that_is_a_hidden_key_is_kept_out() {
    let routes = "{host: '*.a.test', upstream: app, limits: l}, {host: b.test, upstream: app}";
    for (reveal, logged) in [(false, ["*.a.test", "b.test", "*"]), (true, ["t.a.test", "b.test", "t.c.test"])]
    {
        let site =
            logging(config(&format!("l: {{key: host, rate: 9/s, reveal_keys: {reveal}}}"), routes)).await;
        for host in ["t.a.test", "b.test", "t.c.test"] {
            site.get("/").header("host", host).await;
        }
        assert_eq!(Vec::from_iter(lines(&site, 3).await.iter().map(|line| line["host"].clone())), logged);
    }
}

#[tokio::test]
async fn the_log_follows_a_rotation_and_is_whole_at_exit() {
    let mut site = logging(one_limit("rate: 9/s")).await;
    site.get("/old").await;
    lines(&site, 1).await;
    fs::rename(site.path("access.log"), site.path("access.log.1")).unwrap();
    site.get("/new").await;
    site.signal(rustix::process::Signal::TERM);
    site.replicas[0].exit_status().await;
    assert_eq!(lines(&site, 1).await[0]["path"], "/new");
}
