//! `tidegate replay`.

mod formats;

use std::io::{Cursor, Write};
use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate::config::Config;
use tidegate::replay::{Log, Report, replay};

use crate::config::properties::seeded;
use crate::config::{folder_with, outcome, tidegate};
use crate::support::{Proxy, eventually};

fn config(limits: &str) -> String {
    format!("limits: {{{limits}}}\nroutes: {{respond: {{}}}}").replace("{rate", "{all_routes: true, rate")
}

fn line(address: &str, second: u32, target: &str, status: u16) -> String {
    let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
    format!(
        "{address} - - [02/Jan/2026:{hour:02}:{minute:02}:{second:02} +0000] \"GET {target} HTTP/1.1\" {status} 5 \"-\" \"curl/8\"\n"
    )
}

fn at(seconds: impl IntoIterator<Item = u32>) -> String {
    seconds.into_iter().map(|second| line("203.0.113.7", second, "/", 200)).collect()
}

fn run(yaml: &str, logs: &[impl AsRef<[u8]>]) -> Report {
    let config = Config::parse(yaml, Path::new("proxy.yaml")).unwrap().config;
    let logs = logs.iter().map(|log| Log::new("log".into(), Cursor::new(log.as_ref().to_vec())).unwrap());
    replay(config, logs.collect(), "").unwrap()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_report_says_who_was_refused_and_what_clients_send() {
    let log = at((0..8).chain(300..308)) + &line("2001:db8::1", 308, "/", 200) + "not a log line\n\n";
    let folder = folder_with(&[
        ("proxy.yaml", &config("l: {rate: 5/min}, k: {rate: 1/s, key: bearer}")),
        ("a.log", &log),
    ]);
    let (code, text, warnings) = outcome(&mut tidegate(folder.path(), &["replay", "a.log"]));
    let expected = "17 requests, from 2026-01-02T00:00:00Z to 2026-01-02T00:05:08Z
  refused        6 (35.3%)
  skipped lines  1

l: 5/min sliding_window
  requests       17
  refused        6 (35.3%)
  clients        2, of which 1 refused
  client rates   p50 1, p99 8, peak 8 in each client's busiest 1min
  most refused
             6   203.0.113.7

k: 1/s sliding_window
  cannot evaluate 17 requests: the log does not hold its key (bearer)
";
    assert_eq!((code, text.as_str()), (0, expected));
    assert!(warnings.starts_with("warning: a.log:18 "), "{warnings}");

    let stdin = std::fs::File::open(folder.path().join("a.log")).unwrap();
    let report: Value =
        serde_json::from_str(&outcome(tidegate(folder.path(), &["replay", "--json", "-"]).stdin(stdin)).1)
            .unwrap();
    assert_eq!(json!([report["requests"], report["refused"], report["skipped_lines"]]), json!([17, 6, 1]));

    let (code, _, error) = outcome(&mut tidegate(folder.path(), &["replay", "absent.log"]));
    assert!(code == 1 && error.contains("absent.log"), "{error}");
}

#[test]
fn each_format_names_the_same_client_and_moment() {
    let lines: [&[u8]; 8] = [
        b"\xef\xbb\xbf203.0.113.7 - - [02/Jan/2026:10:00:00 +0000] \"GET /a HTTP/1.0\" 200 -\r\n",
        b"203.0.113.7 - a [b] c [02/Jan/2026:11:30:00 +0130] \"GET /A/ HTTP/2.0\" 200 5 \"-\" \"a \\\"b\\\" \xff\"\n",
        b"a.test:443 203.0.113.7 - - [02/Jan/2026:05:00:00 -0500] \"GET /a?q=\\\" HTTP/1.1\" 200 5 \"-\" \"-\"\n",
        b"::ffff:203.0.113.7 - - [2026-01-02T10:00:00+00:00] \"GET /\\x61 HTTP/1.1\" 200 5\n",
        b"203.0.113.7 - \"\" [02/Jan/2026:10:00:00 +0000] \"GET http://a.test/a HTTP/1.1\" 200 5\n",
        b"10.0.0.1 - - [02/Jan/2026:10:00:00 +0000] \"GET /a HTTP/1.1\" 200 5 \"-\" \"-\" \"192.0.2.1, 203.0.113.7\"\n",
        br#"{"time":"2026-01-02T10:00:00.000Z","ip":"203.0.113.7","method":"GET","path":"/a","status":200,"outcome":"forwarded","duration_ms":1}"#,
        b"\n203.0.113.7 - - [02/Jan/2026:10:00:00 +0000] \"GET /a\" 200 5",
    ];
    let report = run(
        &(config("l: {rate: 1/s, key: [ip, path]}") + "\ntrusted_proxies: 10.0.0.0/8"),
        &[lines.concat()],
    );
    assert_eq!((report.requests, report.refused, report.skipped_lines), (8, 7, 0));
}

#[test]
fn bad_lines_and_a_cut_archive_are_not_fatal() {
    let probes = line("203.0.113.7", 0, "/", 400).replace("GET / HTTP/1.1", "\\x16\\x03")
        + &at([0]).replace("2026", "9999");
    let log = probes + &"x".repeat(1 << 20) + "\n{\"level\":\"info\"}\n" + &at([1]);
    let archive = gzip(&at(0..5000));
    let report = run(&config("l: {rate: 9/s}"), &[log.as_bytes(), &archive[..archive.len() / 2]]);
    assert_eq!((report.skipped_lines, report.refused), (4, 0));
    assert!(
        (2..5000).contains(&report.requests) && report.warnings[0].contains("could not be read past line")
    );
}

#[test]
fn a_log_whose_lines_end_in_cr_alone_is_skipped_with_a_warning() {
    // The longer one is past the most that is read of a line.
    for count in [2, 5000] {
        let report = run(&config("l: {rate: 9/s}"), &[at(0..count).replace('\n', "\r")]);
        assert_eq!((report.requests, report.skipped_lines), (0, 1));
        let [warning] = &report.warnings[..] else { panic!("{:?}", report.warnings) };
        assert!(warning.starts_with("log:1 ") && warning.contains("LF or CRLF"), "{warning}");
    }
}

#[test]
fn logs_are_merged_by_time_in_whatever_order_they_are_named() {
    let hours = |hour: u32, offset: u32| at((0..60).map(|minute| hour * 3600 + minute * 60 + offset));
    let logs = [
        hours(5, 0).into_bytes(),
        [gzip(&hours(1, 0)), gzip(&hours(2, 0))].concat(),
        hours(1, 30).into_bytes(),
    ];
    let report = run(&config("l: {rate: 1/min, algorithm: sliding_log}"), &logs);
    assert_eq!((report.requests, report.refused, report.late_lines), (240, 60, 0));
}

#[test]
fn a_line_far_out_of_order_spoils_no_other() {
    let report =
        run(&config("l: {rate: 1/s}"), &[at([1000, 80_000].into_iter().chain(1001..3000).chain([5]))]);
    assert_eq!((report.requests, report.refused, report.late_lines), (2002, 0, 0));
}

#[test]
fn a_long_stream_is_judged_at_the_time_it_began() {
    let stream = |second: u32| {
        let time = format!("2026-01-02T00:00:{second:02}Z");
        let line = json!({"time": time, "ip": "203.0.113.7", "method": "GET", "path": "/", "status": 101,
            "outcome": "forwarded", "duration_ms": 9e6});
        format!("{line}\n")
    };
    let log = at((0..900).map(|n| n * 10)) + &[0, 5, 5, 25].map(stream).concat();
    let yaml = config("l: {rate: 1/s}");
    let report = run(&yaml, &[&log]);
    assert_eq!((report.refused, report.late_lines), (2, 0));

    // With so many logs each is read only 400 lines ahead, and the streams meet only each other.
    let mut logs = vec![""; 500];
    logs[0] = &log;
    let report = run(&yaml, &logs);
    assert_eq!((report.limits[0].requests, report.refused, report.late_lines), (904, 1, 4));
    assert!(report.warnings[0].contains("judged apart"), "{:?}", report.warnings);
}

#[test]
fn statuses_queues_and_shadows_work_as_they_do_live() {
    let log = [200, 200, 401, 200, 401, 200].map(|status| line("203.0.113.7", 0, "/", status)).concat();
    for (keys, expected) in [
        ("2/h, count_status: 401", (1, 0, 1)),
        ("1/s, algorithm: leaky_bucket, max_wait: 2s", (3, 2, 3)),
        ("2/h, shadow: true", (0, 0, 4)),
        ("2/h, exempt: {ips: 203.0.113.0/24}", (0, 0, 0)),
    ] {
        let report = run(&config(&format!("l: {{rate: {keys}}}")), &[&log]);
        assert_eq!((report.refused, report.delayed, report.limits[0].refused), expected, "{keys}");
    }
}

#[test]
fn a_key_in_the_log_is_shown_only_if_the_limit_reveals_it() {
    let log = line("203.0.113.7", 0, "/?k=SECRET", 200).repeat(2);
    for reveal in [false, true] {
        let report =
            run(&config(&format!("l: {{rate: 1/h, key: 'query:k', reveal_keys: {reveal}}}")), &[&log]);
        assert_eq!(report.refused, 1);
        assert_eq!(format!("{report}{}", json!(report)).contains("SECRET"), reveal);
    }
}

#[test]
fn more_refused_clients_than_can_be_held_make_the_count_an_estimate() {
    // Each limit gets a share of the room for clients, so many limits make it small.
    let idle: String = (0..800).map(|n| format!(", idle{n}: {{concurrency: 1}}")).collect();
    let round: String =
        (0..600).map(|n| line(&format!("10.0.{}.{}", n / 256, n % 256), 0, "/", 200)).collect();
    let report = run(&config(&format!("l: {{rate: 1/h}}{idle}")), &[round.repeat(4)]);
    assert_eq!(report.refused, 1800);
    assert!(report.to_string().contains("about 600, of which"), "{}", report.limits[0]);
    assert!((520..=600).contains(&report.limits[0].clients_refused), "{}", report.limits[0]);
}

#[test]
fn a_line_that_starts_with_a_list_of_addresses_belongs_to_the_client_in_it() {
    let trusting = "trusted_proxies: 10.0.0.0/8";
    for (start, setting, client) in [
        ("203.0.113.7, 10.0.0.1", "", "203.0.113.7"),
        ("203.0.113.7,10.0.0.1,10.0.0.2", "", "203.0.113.7"),
        ("unknown, 203.0.113.7:4711, 10.0.0.1", "", "203.0.113.7"),
        ("a.test 203.0.113.7, 10.0.0.1", "", "203.0.113.7"),
        ("192.0.2.1, 203.0.113.7, 10.0.0.1", trusting, "203.0.113.7"),
        ("10.0.0.2, 10.0.0.1", trusting, "10.0.0.2"),
    ] {
        let yaml = format!("{}\n{setting}", config("l: {rate: 1/h}"));
        let report = run(&yaml, &[line(start, 0, "/", 200).repeat(2)]);
        assert_eq!(report.limits[0].most_refused[0].key.as_deref(), Some(client), "{start}");
    }
}

#[test]
fn reading_no_request_is_a_failure_with_its_cause() {
    for (log, cause) in [
        ("\n", "the logs are empty"),
        ("2026/01/02 10:00:00 [error] 7#7: open() failed\n", "a.log:1 is the first line that is no request"),
        (&at(0..2).replace('\n', "\r"), "LF or CRLF"),
    ] {
        let folder = folder_with(&[("proxy.yaml", &config("l: {rate: 5/min}")), ("a.log", log)]);
        let (code, report, error) = outcome(&mut tidegate(folder.path(), &["replay", "a.log"]));
        assert_eq!((code, report.as_str()), (1, ""));
        assert!(error.starts_with("error: no request was read: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_port_comes_from_the_line_or_from_the_given_host() {
    let yaml = "listen: [0.0.0.0:80, 0.0.0.0:81]\nlimits: {l: {rate: 1/h}}\nroutes: {when: {port: 81}, respond: {}, limits: l}";
    let log = at([0, 0]) + "a.test:80 " + &at([0]) + "a.test:81 " + &at([0]);
    for (host, judged) in [("", 1), (":81", 3), ("a.test:80", 1)] {
        let config = Config::parse(yaml, Path::new("proxy.yaml")).unwrap().config;
        let logs = vec![Log::new("log".into(), Cursor::new(log.clone())).unwrap()];
        assert_eq!(replay(config, logs, host).unwrap().limits[0].requests, judged, "{host}");
    }
}

#[test]
fn what_a_log_cannot_tell_is_said() {
    let yaml = "limits: {slots: {concurrency: 1}}\nroutes: [{host: a.test, respond: {}}, {path: /a, respond: {}, limits: slots}]";
    let report = run(yaml, &[at([0]) + &line("203.0.113.7", 0, "/a", 200)]);
    assert_eq!((report.rejected, report.limits[0].not_evaluated), (1, 1));
    assert!(report.warnings[0].contains("--host") && report.to_string().contains("in flight"));
}

#[tokio::test]
async fn our_own_log_tries_new_limits_on_keys_that_it_does_not_hold() {
    let proxy = Proxy::start(&(config("l: {rate: 99/h, key: bearer}") + "\naccess_log: access.log")).await;
    for key in ["free", "pro"].repeat(4) {
        proxy.get("/").header("authorization", &format!("Bearer {key}")).await;
    }
    let log = || std::fs::read_to_string(proxy.path("access.log")).unwrap_or_default();
    eventually("the log is written", async || log().matches('\n').count() == 8).await;

    let new = "new: {rate: 1/h, key: bearer, overrides: {keys: pro, rate: 3/h}}";
    let report = run(&config(&format!("l: {{rate: 99/h, key: bearer}}, {new}")), &[log()]);
    let refused: Vec<_> = report.limits[1].most_refused.iter().map(|client| client.refused).collect();
    assert_eq!((report.requests, refused), (8, vec![3, 1]));
}

#[tokio::test]
async fn a_masked_path_is_replayed_by_its_logged_route_and_fingerprint() {
    let yaml = "limits: {l: {rate: 1/day, key: path}}\nroutes: [{path_regex: '^/hooks/[a-z]$', respond: {}, limits: l}]";
    let proxy = Proxy::start(&format!("{yaml}\naccess_log: access.log")).await;
    for target in ["/hooks/a", "/hooks/b", "/hooks/c", "/hooks/a"] {
        proxy.get(target).await;
    }
    let log = || std::fs::read_to_string(proxy.path("access.log")).unwrap_or_default();
    eventually("the log is written", async || log().matches('\n').count() == 4).await;
    let report = run(yaml, &[log()]);
    assert_eq!((report.rejected, report.limits[0].requests, report.refused), (0, 4, 1));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn slight_disorder_changes_nothing(lags in prop::collection::vec(0..60_u32, 1..200)) {
        let mut seconds: Vec<_> = (0..).zip(lags).map(|(n, lag)| 60 + n * 5 - lag).collect();
        let yaml = config("l: {rate: 3/20s}");
        let disordered = json!(run(&yaml, &[at(seconds.clone())]));
        seconds.sort_unstable();
        prop_assert_eq!(disordered, json!(run(&yaml, &[at(seconds)])));
    }

    #[test]
    fn a_damaged_line_is_a_request_or_is_skipped(place in 0..80_usize, cut in 0..9_usize, junk in prop::collection::vec(prop::sample::select(b"\"\\[] /:-0\xff{".to_vec()), 0..4)) {
        let mut line = at([0]).trim_end().as_bytes().to_vec();
        line.splice(place.min(line.len())..(place + cut).min(line.len()), junk);
        let report = run(&config("l: {rate: 1/s, key: 'header:user-agent'}"), &[line]);
        prop_assert_eq!(report.requests + report.skipped_lines, 1);
    }
}
