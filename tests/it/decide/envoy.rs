//! Envoy's rate limit service, asked by a client that was generated from Envoy's protos.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{ask, call, decider, envoy_client, expect, summary};
use crate::config::{folder_with, outcome, tidegate};
use crate::support::redis::Redis;
use crate::support::{Proxy, eventually};

const USERS: &str = "limits: {users: {domain: shop, key: 'entry:user', rate: 5/hour}}";

fn with(mut call: Value, pointer: &str, key: &str, value: impl Into<Value>) -> Value {
    call.pointer_mut(pointer).unwrap()[key] = value.into();
    call
}

fn with_hits(descriptors: &str, hits: u64) -> Value {
    with(call("shop", descriptors), "/descriptors/0", "hits_addend", hits)
}

fn own_limit(call: Value, at: usize, requests: u32, unit: &str) -> Value {
    with(call, &format!("/descriptors/{at}"), "limit", json!({"requests_per_unit": requests, "unit": unit}))
}

#[tokio::test]
async fn each_descriptor_gets_its_limit_what_remains_and_the_reset() {
    let proxy = decider("envoy", USERS).await;
    let five = with(call("shop", "user=ann | other=x"), "", "hits_addend", 5);
    let [allowed, refused] = &ask(&proxy, &[five.clone(), five])[..] else { panic!() };
    assert_eq!(summary(allowed), "OK: 0 of 5/HOUR | no limit");
    assert_eq!(summary(refused), "OVER_LIMIT: 0 of 5/HOUR over | no limit");
    let status = &refused["statuses"][0];
    assert_eq!(status["current_limit"]["name"], "users");
    let header = &refused["response_headers_to_add"][0];
    assert_eq!((&header["key"], &allowed["response_headers_to_add"]), (&json!("retry-after"), &Value::Null));
    for seconds in [&status["duration_until_reset"], &header["value"]] {
        let seconds: u64 = seconds.as_str().unwrap().trim_end_matches('s').parse().unwrap();
        assert!((3500..=3636).contains(&seconds), "{seconds}");
    }
}

#[tokio::test]
async fn a_limit_applies_to_descriptors_of_its_domain_that_have_its_key_and_meet_its_conditions() {
    let yaml = "
        limits:
          users:
            domain: shop
            key: entry:user
            rate: 5/hour
            unless: {'entry:path': /health}
            exempt: {keys: [root]}
            overrides: [{when: {'entry:plan': pro}, rate: 50/hour}]
          search: {domain: shop, key: global, rate: 3/15min, when: {entries: user.query}}
          second: {domain: '*', key: 'entry:tag#2', rate: 2/day}";
    expect(
        &decider("envoy", yaml).await,
        &[
            (call("shop", "user=ann"), "OK: 4 of 5/HOUR"),
            (call("shop", "path=/cart,user=ann"), "OK: 3 of 5/HOUR"),
            (call("shop", "path=/health,user=ann"), "OK: no limit"),
            (call("mail", "user=ann"), "OK: no limit"),
            (call("shop", "User=ann"), "OK: no limit"),
            (call("shop", "user=root"), "OK: no limit"),
            (call("shop", "user="), "OK: 4 of 5/HOUR"),
            (call("shop", "user=ann,plan=pro"), "OK: 47 of 50/HOUR"),
            (call("shop", "user=bob,query=x"), "OK: 2 of 3/?"),
            (call("shop", "query=x,user=bob"), "OK: 3 of 5/HOUR"),
            (call("mail", "tag=a | tag=a,tag=b"), "OK: no limit | 1 of 2/DAY"),
            (call("news", "tag=c,tag=b"), "OK: 0 of 2/DAY"),
        ],
    );
}

#[tokio::test]
async fn a_calls_descriptors_are_all_charged_or_none_across_replicas() {
    let redis = Redis::start();
    let yaml = format!("{USERS}\nredis: {{url: '{}', timeout: 20s}}", redis.url());
    let (first, second) = (decider("envoy", &yaml).await, decider("envoy", &yaml).await);
    expect(
        &first,
        &[
            (call("shop", "user=ann | user=bob | user=ann"), "OK: 3 of 5/HOUR | 4 of 5/HOUR | 3 of 5/HOUR"),
            (with_hits("user=ann", 3), "OK: 0 of 5/HOUR"),
        ],
    );
    let answers = ask(&second, &[call("shop", "user=bob | user=ann"), call("shop", "user=bob")]);
    assert!(summary(&answers[0]).ends_with("/HOUR | 0 of 5/HOUR over"), "{}", answers[0]);
    assert_eq!(summary(&answers[1]), "OK: 3 of 5/HOUR");
}

#[tokio::test]
async fn a_descriptors_own_hits_win_and_zero_of_them_only_looks() {
    let redis = Redis::start();
    for store in ["off".into(), format!("{{url: '{}', timeout: 20s}}", redis.url())] {
        expect(
            &decider("envoy", &format!("{USERS}\nredis: {store}")).await,
            &[
                (with(call("shop", "user=ann"), "", "hits_addend", 0), "OK: 4 of 5/HOUR"),
                (with_hits("user=ann", 0), "OK: 4 of 5/HOUR"),
                (with_hits("user=ann | user=bob", 0), "OK: 4 of 5/HOUR | 4 of 5/HOUR"),
                (with_hits("user=cy", u64::MAX), "OVER_LIMIT: 5 of 5/HOUR over"),
                (
                    with(with_hits("user=ann | user=bob", 4), "", "hits_addend", 2),
                    "OK: 0 of 5/HOUR | 2 of 5/HOUR",
                ),
                (with_hits("user=ann | user=bob", 0), "OVER_LIMIT: 0 of 5/HOUR over | 2 of 5/HOUR"),
                (call("shop", "user=bob"), "OK: 1 of 5/HOUR"),
            ],
        );
    }
}

#[tokio::test]
async fn a_descriptors_own_limit_takes_the_place_of_ours_or_of_none() {
    let twice = call("shop", "user=bob | user=bob");
    expect(
        &decider("envoy", USERS).await,
        &[
            (call("shop", "user=ann"), "OK: 4 of 5/HOUR"),
            (own_limit(call("shop", "user=ann"), 0, 2, "HOUR"), "OK: 0 of 2/HOUR"),
            (own_limit(call("shop", "user=ann"), 0, 2, "HOUR"), "OVER_LIMIT: 0 of 2/HOUR over"),
            (own_limit(twice.clone(), 0, 9, "DAY"), "OK: 8 of 9/DAY | 4 of 5/HOUR"),
            (own_limit(twice, 0, 9, "HOUR"), "OK: 2 of 5/HOUR | 2 of 5/HOUR"),
            (own_limit(call("shop", "team=a"), 0, 1, "MONTH"), "OK: 0 of 1/MONTH"),
            (own_limit(call("shop", "team=a"), 0, 1, "MONTH"), "OVER_LIMIT: 0 of 1/MONTH over"),
            (own_limit(call("shop", "team=b"), 0, 1, "MONTH"), "OK: 0 of 1/MONTH"),
            (own_limit(call("mail", "team=a"), 0, 1, "MONTH"), "OK: 0 of 1/MONTH"),
        ],
    );
}

#[tokio::test]
async fn a_call_that_cannot_be_decided_gets_an_error_that_says_why() {
    let proxy = decider("envoy", USERS).await;
    let users = |count| call("shop", &Vec::from_iter((0..count).map(|n| format!("user={n}"))).join("|"));
    let cases = [
        (call("", "user=ann"), "INVALID_ARGUMENT", "no domain"),
        (json!({"domain": "shop"}), "INVALID_ARGUMENT", "no descriptors"),
        (own_limit(call("shop", "user=ann"), 0, 1, "UNKNOWN"), "INVALID_ARGUMENT", "unit"),
        (users(5000), "RESOURCE_EXHAUSTED", "more than 256 descriptors"),
        (users(33), "RESOURCE_EXHAUSTED", "more than 32 budgets"),
        (call("shop", &format!("user={}", "a".repeat(2 << 20))), "RESOURCE_EXHAUSTED", "larger than 1 MiB"),
    ];
    let long_key = call("shop", &format!("user={}", "a".repeat(600_000)));
    let calls = Vec::from_iter(cases.iter().map(|case| case.0.clone()).chain([users(32), long_key]));
    let answers = ask(&proxy, &calls);
    for (answer, (_, code, cause)) in answers.iter().zip(&cases) {
        assert!(answer["error"] == *code && answer["details"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert!(answers[cases.len()..].iter().all(|answer| summary(answer).starts_with("OK: 4 of 5/HOUR")));
    assert_eq!(proxy.metric("tidegate_requests_total", &[("outcome", "error")]).await, 6.0);
}

#[tokio::test]
async fn a_slow_redis_is_not_waited_for_past_the_callers_deadline() {
    let redis = Redis::start();
    let yaml = format!(
        "
        redis: {{url: '{}', timeout: 10min}}
        limits:
          shared: {{domain: shop, key: 'entry:user', rate: 1/hour}}
          open: {{domain: shop, key: 'entry:open', rate: 0/hour, on_store_failure: allow}}
          closed: {{domain: shop, key: 'entry:closed', rate: 1/hour, on_store_failure: deny}}",
        redis.url()
    );
    let proxy = decider("envoy", &yaml).await;
    expect(&proxy, &[(call("shop", "user=spent"), "OK: 0 of 1/HOUR")]);
    redis.signal(Signal::STOP);
    let hurried = |descriptors| with(call("shop", descriptors), "", "timeout", 2);
    expect(
        &proxy,
        &[
            (hurried("user=ann | open=x"), "OK: 0 of 1/HOUR | 0 of 0/HOUR"),
            (hurried("user=ann"), "OVER_LIMIT: 0 of 1/HOUR over"),
            (hurried("user=spent"), "OVER_LIMIT: 0 of 1/HOUR over"),
            (hurried("closed=x"), "OVER_LIMIT: 0 of 1/HOUR over"),
        ],
    );
    assert_eq!(proxy.metric("tidegate_store_fallbacks_total", &[("limit", "shared")]).await, 3.0);
    redis.signal(Signal::CONT);
    eventually("what the abandoned check took is given back", async || {
        summary(&ask(&proxy, &[call("shop", "closed=x")])[0]) == "OK: 0 of 1/HOUR"
    })
    .await;
}

#[tokio::test]
async fn calls_show_in_metrics_the_log_and_the_client_command() {
    let yaml = "
        access_log: access.log
        limits:
          users: {domain: shop, key: 'entry:user', rate: 1/hour, reveal_keys: true}
          trial: {domain: shop, key: 'entry:token', rate: 0/hour, shadow: true}";
    let proxy: Proxy = decider("envoy", yaml).await;
    expect(
        &proxy,
        &[
            (call("shop", "token=secret-token | user=ann"), "OK: 0 of 0/HOUR | 0 of 1/HOUR"),
            (call("shop", "token=secret-token | user=ann"), "OVER_LIMIT: 0 of 0/HOUR | 0 of 1/HOUR over"),
        ],
    );
    for (limit, decision, count) in
        [("users", "allowed", 1), ("users", "refused", 1), ("trial", "shadow_refused", 2)]
    {
        let labels = [("limit", limit), ("decision", decision)];
        assert_eq!(
            proxy.metric("tidegate_limit_decisions_total", &labels).await,
            f64::from(count),
            "{labels:?}"
        );
    }
    let log = || std::fs::read_to_string(proxy.path("access.log")).unwrap();
    eventually("both calls are logged", async || log().lines().count() == 2).await;
    let line: Value = serde_json::from_str(log().lines().last().unwrap()).unwrap();
    assert_eq!(
        json!([line["domain"], line["status"], line["limit"], line["key"]]),
        json!(["shop", 429, "users", "ann"])
    );
    assert!(!log().contains("secret-token"));

    let reset = ["client", "reset", "users", "ann", "--admin", &proxy.admin.to_string()];
    let (code, _, complaint) = outcome(&mut tidegate(&proxy.path(""), &reset));
    assert_eq!(code, 0, "{complaint}");
    expect(&proxy, &[(call("shop", "user=ann"), "OK: 0 of 1/HOUR")]);
}

#[tokio::test]
async fn the_shipped_snippets_are_valid_for_envoy_and_ask_what_their_limits_count() {
    use serde::Deserialize;
    let documents = |yaml| {
        Vec::from_iter(serde_yaml::Deserializer::from_str(yaml).map(|it| Value::deserialize(it).unwrap()))
    };
    let validate =
        |name: &str, message: &Value| envoy_client(["validate", &format!("envoy.{name}")], message);
    let bootstrap = &documents(include_str!("../../../deploy/envoy/envoy.yaml"))[0];
    validate("config.bootstrap.v3.Bootstrap", bootstrap).unwrap();
    let misspelt = serde_json::from_str(&bootstrap.to_string().replace("failure_mode_deny", "deny")).unwrap();
    assert!(validate("config.bootstrap.v3.Bootstrap", &misspelt).unwrap_err().contains("\"deny\""));

    let istio = documents(include_str!("../../../deploy/kubernetes/istio.yaml"));
    let patch = |at: usize| &istio[2]["spec"]["configPatches"][at]["patch"]["value"];
    validate("extensions.filters.network.http_connection_manager.v3.HttpFilter", patch(0)).unwrap();
    validate("config.route.v3.VirtualHost", patch(1)).unwrap();

    let in_kubernetes = istio[0]["data"]["proxy.yaml"].as_str().unwrap();
    for yaml in [include_str!("../../../deploy/envoy/proxy.yaml"), in_kubernetes] {
        let mut check = tidegate(".".as_ref(), &["check"]);
        let folder = folder_with(&[("proxy.yaml", yaml)]);
        check.current_dir(&folder).env("TIDEGATE_ADMIN_TOKEN", "a-secret").env("REDIS_URL", "redis://redis");
        assert_eq!(outcome(&mut check).2, "");
        let limits = &serde_yaml::from_str::<Value>(yaml).unwrap()["limits"];
        let proxy = decider("envoy", &format!("limits: {limits}")).await;
        let asked = call("edge", "remote_address=203.0.113.7 | api_key=k");
        expect(&proxy, &[(asked, "OK: 199 of 50/SECOND | 99 of 100/MINUTE")]);
    }
}

#[tokio::test]
async fn a_client_is_counted_on_the_plan_that_it_was_put_on() {
    let proxy =
        decider("envoy", &USERS.replace("5/hour", "5/hour, overrides: [{name: pro, rate: 50/hour}]")).await;
    let words = ["client", "plan", "users", "ann", "--to", "pro", "--admin", &proxy.admin.to_string()];
    assert_eq!(outcome(&mut tidegate(&proxy.path(""), &words)).0, 0);
    expect(&proxy, &[(call("shop", "user=ann | user=bob"), "OK: 49 of 50/HOUR | 4 of 5/HOUR")]);
}
