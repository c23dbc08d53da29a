//! `check`, `schema`, `completions`, and the flags of `run`.

use std::process::Stdio;

use tidegate::config::SHIPPED;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use super::{folder_with, outcome, tidegate, with_limit};
use crate::support::{Call, Echo, PATIENCE};

fn check(text: &str, variables: &[(&str, &str)]) -> (i32, String, String) {
    let folder = folder_with(&[("proxy.yaml", text)]);
    outcome(tidegate(folder.path(), &["check"]).envs(variables.iter().copied()))
}

#[test]
fn check_describes_every_feature_and_no_secret() {
    let (code, stdout, stderr) = check(include_str!("everything.yaml"), &[]);
    assert_eq!((code, stderr.as_str()), (0, ""));
    assert_eq!(stdout, include_str!("everything.txt"));
    assert!(!stdout.contains("SECRET"));
}

#[test]
fn the_shipped_file_means_the_same_as_windows_saves_it() {
    let clean = check(SHIPPED, &[]);
    assert!(clean.1.contains("under per-key, per-ip") && clean.2.is_empty(), "{clean:?}");
    assert_eq!(check(&format!("\u{feff}{}", SHIPPED.replace('\n', "\r\n")), &[]), clean);
}

#[test]
fn variables_fill_numbers_and_flags_but_add_no_structure() {
    let text = with_limit(r#"concurrency: "${SLOTS}", shadow: "${TRY:-false}""#) + " # ${UNSET}";
    let (_, stdout, _) = check(&text, &[("SLOTS", "7"), ("TRY", "true")]);
    assert!(stdout.contains("7 in flight") && stdout.contains("In shadow"), "{stdout}");

    let (code, stdout, stderr) = check(&text, &[("SLOTS", "7, all_routes: true")]);
    assert_eq!((code, stdout.as_str()), (1, ""));
    assert!(stderr.starts_with("error: proxy.yaml:2: limits.l.concurrency: "), "{stderr}");
}

#[test]
fn a_bad_command_line_names_its_cause() {
    let folder = folder_with(&[("plain", "")]);
    for (line, expected_code, words) in [
        ("", 2, "Usage"),
        ("chekc", 2, "check"),
        ("check", 1, "proxy.yaml"),
        ("run", 1, "--upstream"),
        ("run -c plain/proxy.yaml", 1, "cannot be read: Not a directory"),
        ("client show l --admin 127.0.0.1:42900x", 2, "HOST:PORT"),
        ("client show l --admin 127.0.0.1:429000", 2, "HOST:PORT"),
        ("run --rate 5/s", 2, "--upstream"),
        ("run -c a.yaml --upstream http://a --rate 5/s", 2, "cannot be used with"),
        ("run --upstream http://a --rate 5", 2, "--rate: `5` is not a rate"),
        ("run --upstream localhost:3000 --rate 5/s", 2, "--upstream: the URL lacks http:// or https://"),
        ("run --upstream u:SECRET@a --rate 5/s", 2, "--upstream: the URL lacks http:// or https://"),
        ("run --upstream http://a/v1?b --rate 5/s", 2, "--upstream: "),
        ("run --upstream http://a --rate 5/s --key heder:a", 2, "--key: "),
        ("run --upstream http://a --rate 5/s --redis http://:SECRET@a", 2, "--redis: "),
    ] {
        let (code, stdout, stderr) = outcome(tidegate(folder.path(), &[]).args(line.split_whitespace()));
        assert_eq!((code, stdout.as_str()), (expected_code, ""), "{line}");
        assert!(stderr.contains(words) && !stderr.contains("SECRET"), "{line}: {stderr}");
    }
}

#[test]
fn the_schema_and_completions_are_printed() {
    let folder = folder_with(&[]);
    let printed = |args| outcome(&mut tidegate(folder.path(), args)).1;
    let schema: serde_json::Value = serde_json::from_str(&printed(&["schema"])).unwrap();
    assert_eq!(schema, tidegate::config::json_schema());
    assert!(printed(&["completions", "bash"]).contains("import-nginx"));
}

#[test]
fn a_reader_that_has_left_is_no_error() {
    let folder = folder_with(&[("proxy.yaml", SHIPPED)]);
    for args in [&["check"][..], &["schema"], &["completions", "zsh"]] {
        let (reader, closed) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(outcome(tidegate(folder.path(), args).stdout(closed)), (0, String::new(), String::new()));
    }
}

#[tokio::test]
async fn run_serves_with_no_file_under_a_limit_named_after_the_upstream() {
    let upstream = Echo::start().await;
    let folder = folder_with(&[]);
    let flags = "run --rate 1/h --key query:k --listen 127.0.0.1:0 --admin off --upstream";
    let mut command = tokio::process::Command::from(tidegate(folder.path(), &[]));
    command.args(flags.split(' ')).arg(&upstream.url).stderr(Stdio::piped()).kill_on_drop(true);
    let mut process = command.spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
    let address = loop {
        let line = timeout(PATIENCE, log.next_line()).await.unwrap().unwrap().expect("tidegate exited");
        if let Some((_, address)) = line.split_once("listening address=") {
            break address.parse().unwrap();
        }
    };

    let get = |target| Call::new(address, "GET", target);
    assert_eq!((get("/?k=a").await.status, get("/?k=b").await.status), (200, 200));
    let refusal = get("/?k=a").await.json();
    assert_eq!(refusal["violated-policies"][0], upstream.url.trim_start_matches("http://"));
}
