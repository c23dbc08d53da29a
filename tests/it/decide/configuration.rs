//! What `check`, `explain` and `run`'s flags make of deciders.

use std::net::SocketAddr;

use super::{call, envoy_client, summary};
use crate::config::{folder_with, outcome, tidegate};
use crate::support::{Call, Tool};

const NGINX: &str = "listen: {decide: nginx}\n";
const ENVOY: &str = "listen: {decide: envoy}\n";

fn run(yaml: &str, arguments: &[&str]) -> (i32, String, String) {
    outcome(&mut tidegate(folder_with(&[("proxy.yaml", yaml)]).path(), arguments))
}

#[test]
fn what_no_listener_could_enforce_is_an_error() {
    let on_route = |keys| format!("{NGINX}limits: {{l: {{{keys}}}}}\nroutes: {{limits: l}}");
    let in_domain = |keys| format!("{ENVOY}limits: {{l: {{domain: d, key: 'entry:u', {keys}}}}}");
    let cases = [
        (on_route("concurrency: 5"), "limits.l: needs the request's body or its response"),
        (on_route("rate: 1/s, count_status: 401"), "limits.l: needs the request's body or its response"),
        (on_route("rate: 1/s, key: 'entry:u'"), "only a limit with `domain` can read `entry:u`"),
        (on_route("rate: 1/s, replaces: l"), "replaces: has no effect without `domain`"),
        (in_domain("concurrency: 5"), "which Envoy does not send"),
        (in_domain("rate: 1/s, when: {path: /a}"), "and not `path`"),
        (in_domain("rate: 1/s, exempt: {ips: 10.0.0.0/8}"), "`ips` has no effect with `domain`"),
        (
            in_domain("rate: 1/s, algorithm: token_bucket, max_wait: 1s"),
            "max_wait: has no effect with `domain`",
        ),
        (in_domain("rate: 1/s, replaces: l"), "must name another limit with the same `domain`"),
        (format!("{ENVOY}limits: {{l: {{domain: d, rate: 1/s}}}}"), "and not `ip`; use entry:NAME in `key`"),
        (format!("{NGINX}deny: {{entries: a}}"), "deny: only a limit with `domain` can read `entries`"),
        (
            format!("{NGINX}routes: {{max_body: 1MB}}"),
            "max_body: has no effect where every listener has `decide`",
        ),
        ("listen: [{decide: nginx}, '127.0.0.1:1']\nroutes: {path: /}".into(), "needs `upstream`"),
        ("listen: [{decide: nginx}, '127.0.0.1:1']".into(), "`routes` is missing"),
        ("listen: {decide: traefik}".into(), "choose from forward_auth, nginx, envoy"),
    ];
    for (yaml, cause) in cases {
        let (code, _, complaint) = run(&yaml, &["check"]);
        assert!(code == 1 && complaint.contains(cause), "{yaml}\n{complaint}");
    }
}

#[test]
fn check_says_what_is_left_out_and_warns_of_what_is_never_asked() {
    let yaml = "listen: [{address: '0.0.0.0:8081', decide: nginx}, '127.0.0.1:8080']
limits:
  slots: {concurrency: 5}
  users: {domain: d, key: 'entry:u', rate: 1/s}
routes: {upstream: 'http://a', limits: [slots, users]}";
    let (code, said, warnings) = run(yaml, &["check"]);
    assert_eq!(code, 0, "{warnings}");
    for sentence in ["8081, to decide for nginx.", "so it is left out of decisions", "in the domain d."] {
        assert!(said.contains(sentence), "{said}");
    }
    for warning in ["limits.users: no listener uses", "has no effect on a route", "answers only this machine"]
    {
        assert!(warnings.contains(warning), "{warnings}");
    }
    assert!(run(&format!("{ENVOY}routes: {{path: /}}"), &["check"]).2.contains("routes: has no effect"));
}

#[test]
fn check_warns_of_questions_that_can_only_get_403() {
    let rest = "limits: {l: {rate: 1/s}}
deny: {'body:user': root}
routes:
  - {path: /a, respond: {}, when: {method: POST}, unless: {'body:kind': free}}
  - {path: /b, respond: {}, allow: {'body:user': ann}}
  - {path: /c, quota: l}
  - {path: /d, respond: {}, limits: l, deny: {method: PUT}}";
    let warned_keys = |listener: &str| {
        let (code, _, warnings) = run(&format!("listen: [{listener}, '127.0.0.1:1']\n{rest}"), &["check"]);
        assert_eq!(code, 0, "{warnings}");
        let lines = warnings.lines().filter(|line| line.ends_with("gets 403"));
        Vec::from_iter(lines.map(|line| line.split(": ").nth(2).unwrap().to_owned()))
    };
    for listener in ["{decide: nginx}", "{decide: forward_auth}"] {
        assert_eq!(warned_keys(listener), ["deny", "routes[0].unless", "routes[1].allow", "routes[2].quota"]);
    }
    for listener in ["{decide: envoy}", "'127.0.0.1:2'"] {
        assert_eq!(warned_keys(listener), [""; 0]);
    }
}

#[test]
fn explain_takes_a_request_or_a_descriptor() {
    let yaml = "listen: [{decide: nginx}, {address: '127.0.0.1:1', decide: envoy}]
limits:
  api: {rate: 1/s}
  users: {domain: d, key: 'entry:u', rate: 1/s, overrides: [{name: pro, when: {'entry:plan': pro}, rate: 9/s}]}
routes: {path: /api, limits: api}";
    let explained = |words: &[&str]| run(yaml, &[&["explain"], words].concat()).1;
    assert!(explained(&["/api"]).contains("if admitted, left to the proxy that asks"));
    assert!(explained(&["/other"]).contains("allowed, as no route matches"));
    let pro = explained(&["--domain", "d", "u=secret,plan=pro"]);
    assert!(
        pro.starts_with("Limit    users: 9/s sliding_window, on the plan pro\n") && !pro.contains("secret"),
        "{pro}"
    );
    assert_eq!(explained(&["--domain", "d", "plan=pro"]), "Limits   none\n");
}

#[tokio::test]
async fn flags_alone_start_a_decider() {
    let start = async |flags: &str| {
        let words = format!("run --listen 127.0.0.1:0 --admin off --rate 1/hour {flags}");
        let tool = Tool::start(&mut tidegate(".".as_ref(), &Vec::from_iter(words.split(' '))));
        let address: SocketAddr = tool.said_after("listening address=").await.parse().unwrap();
        (tool, address)
    };
    let (_running, address) = start("--decide nginx --key header:x-api-key").await;
    for (key, status) in [("a", 204), ("a", 403), ("b", 204)] {
        let question = Call::new(address, "GET", "/").header("x-original-uri", "/").header("x-api-key", key);
        assert_eq!(question.await.status, status);
    }
    for (flags, descriptor) in [("", "remote_address=192.0.2.1"), (" --key entry:user", "user=ann")] {
        let (_running, address) = start(&format!("--decide envoy{flags}")).await;
        let answers = envoy_client(["ask", &address.to_string()], &[call("any", descriptor)].into()).unwrap();
        assert_eq!(
            summary(&serde_json::from_str::<serde_json::Value>(&answers).unwrap()[0]),
            "OK: 0 of 1/HOUR"
        );
    }
    for (flags, complaint) in [
        ("--decide haproxy --rate 1/s", "--decide: `haproxy` is not known"),
        ("--decide envoy --rate 1/s --key ip", "--key: "),
        ("--decide nginx --rate 1/s --upstream http://a", "cannot be used with"),
        ("--decide nginx", "--rate"),
    ] {
        let (code, _, said) = run("", &Vec::from_iter(["run"].into_iter().chain(flags.split(' '))));
        assert!(code == 2 && said.contains(complaint), "{flags}: {said}");
    }
}
