//! What a valid file means.

use std::path::Path;
use std::time::Duration;

use tidegate::config::*;
use tidegate::fingerprint::Fingerprint;

use super::{ROUTE, limit, parse, valid};

#[test]
fn the_smallest_file_has_safe_defaults() {
    let config = valid(ROUTE);
    assert_eq!(config.listen[0].address.to_string(), "127.0.0.1:8080");
    assert_eq!(config.admin.unwrap().address.to_string(), "127.0.0.1:4290");
    assert_eq!((config.redis, config.access_log, config.clients.trusted_proxies), (None, None, vec![]));
    assert_eq!(config.upstreams[0].timeout, Duration::from_secs(60));
    assert_eq!((config.idle_timeout, config.preserve_header_case), (Duration::from_secs(75), false));
    let limit = limit("rate: 5/s");
    assert_eq!(limit.policy.on_store_failure, OnStoreFailure::Share);
    assert_eq!((limit.key, limit.policy), (vec![Attribute::Ip], Policy::default()));
}

#[test]
fn budgets_are_read_as_people_write_them() {
    for (keys, budget) in [
        ("rate: 100 per Minute", "100/min sliding_window"),
        ("rate: 100 requests / minute", "100/min sliding_window"),
        ("rate: 10r/s", "10/s sliding_window"),
        ("rate: 1_000/10S", "1000/10s sliding_window"),
        ("rate: 0.5/s", "1/2s sliding_window"),
        ("rate: 2.50/s", "5/2s sliding_window"),
        ("rate: 3/1.5h, algorithm: Fixed_Window", "3/90min fixed_window"),
        ("rate: 9/s, algorithm: token_bucket", "9/s token_bucket, burst 9"),
        ("rate: 9/s, algorithm: leaky_bucket", "9/s leaky_bucket, burst 1"),
        ("rate: 0/s, algorithm: leaky_bucket", "0/s leaky_bucket, burst 0"),
        ("rate: 9/month", "9/month calendar, UTC"),
        ("rate: 9/week, algorithm: calendar, timezone: asia/tokyo", "9/week calendar, Asia/Tokyo"),
        ("concurrency: 3", "3 in flight"),
    ] {
        assert_eq!(limit(keys).budget.to_string(), budget);
    }
}

#[test]
fn only_a_leaky_bucket_queues_by_default() {
    let wait = |keys| limit(keys).policy.max_wait.as_millis();
    assert_eq!(wait("rate: 1/s, algorithm: leaky_bucket"), 500);
    assert_eq!(wait("rate: 1/s, algorithm: leaky_bucket, max_wait: false"), 0);
    assert_eq!(wait("rate: 1/s, algorithm: token_bucket"), 0);
    assert_eq!(wait("concurrency: 1, max_wait: 2s"), 2000);
}

#[test]
fn a_plan_inherits_what_it_does_not_replace() {
    let plans = "[{ips: '::1', rate: 9/s}, {ips: '::2', burst: 7}, {ips: '::3', rate: 0/s}]";
    let limit = limit(&format!("rate: 1/s, algorithm: token_bucket, burst: 3, overrides: {plans}"));
    let budgets: Vec<_> = limit.overrides.iter().map(|plan| plan.budget.to_string()).collect();
    assert_eq!(
        budgets,
        ["9/s token_bucket, burst 3", "1/s token_bucket, burst 7", "0/s token_bucket, burst 0"]
    );
}

#[test]
fn keys_that_look_like_numbers_keep_their_text() {
    let keys = ["007", "1e5", "0x1F", "1.50", "True", "123456789012345678901234567890123456789012"];
    let limit = limit(&format!("rate: 1/s, key: bearer, exempt: {{keys: [{}]}}", keys.join(", ")));
    assert!(keys.iter().all(|key| limit.exempt.keys.contains(Fingerprint::of(key))));
}

#[test]
fn networks_take_the_form_that_addresses_are_compared_in() {
    let config = valid(&format!("trusted_proxies: [10.1.2.3/8, '::ffff:192.0.2.0/120', '::1']\n{ROUTE}"));
    let networks: Vec<_> = config.clients.trusted_proxies.iter().map(ToString::to_string).collect();
    assert_eq!(networks, ["10.0.0.0/8", "192.0.2.0/24", "::1/128"]);
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_over_later() {
    let anchors = "x-a: &a {rate: 1/s, ban: 1s}\nx-b: &b {ban: 2s, shadow: true}\n";
    let config = valid(&(anchors.to_owned() + &super::with_limit("<<: [*a, *b], rate: 3/s")));
    let Limit { budget, policy, .. } = &config.limits[0];
    assert_eq!((budget.capacity(), policy.ban.as_secs(), policy.shadow), (3, 1, true));
}

#[test]
fn an_alias_stands_for_the_latest_anchor_of_its_name() {
    let anchors = "x-a: &rate 1/s\nx-b: &rate 2/s\nx-c: &other 3000/s\nx-d: &key rate\n";
    let config = valid(&(anchors.to_owned() + &super::with_limit("*key : *rate")));
    assert_eq!(config.limits[0].budget.capacity(), 2);
}

#[test]
fn a_route_is_charged_once_for_each_limit() {
    let config = valid(
        "limits: {all: {rate: 9/s, all_routes: true}, slots: {concurrency: 1}, closed: {rate: 0/s}}
routes:
- {path: /a, respond: {}, limits: [slots, all, closed], cost: 4}
- {path: /b, respond: {}, limits: closed, cost: {all: 2}}",
    );
    let charges = |route: usize| {
        config.routes[route].limits.iter().map(|charge| (charge.limit, charge.cost)).collect::<Vec<_>>()
    };
    assert_eq!(charges(0), [(1, 1), (0, 4), (2, 4)]);
    assert_eq!(charges(1), [(2, 1), (0, 2)]);
}

#[test]
fn routes_get_distinct_names_and_share_a_url() {
    let config = valid(
        "routes:
- {host: API.example., path: /Users/*/, methods: [get, post], upstream: 'http://[::1]'}
- {path: /a, upstream: 'http://[::1]:80/'}
- {name: /a, path: /b, respond: {}}",
    );
    let names: Vec<_> = config.routes.iter().map(|route| route.name.as_str()).collect();
    assert_eq!(names, ["GET,POST api.example/users/*", "/a #2", "/a"]);
    let [upstream] = &config.upstreams[..] else { panic!("{:?}", config.upstreams) };
    assert_eq!((upstream.name.as_str(), upstream.servers[0].host.as_str()), ("http://[::1]:80", "::1"));
}

#[test]
fn a_routes_path_has_the_segments_that_a_request_for_it_has() {
    for path in ["/a%2Fb", "/a\\b", "/a%5Cb"] {
        let config = valid(&format!("routes: {{path: '{path}', respond: {{}}}}"));
        assert_eq!(
            config.routes[0].pattern().to_string().as_bytes(),
            &*tidegate::canonical::path::matched(path)
        );
    }
}

#[test]
fn one_file_serves_with_and_without_redis() {
    for redis in [
        "off",
        "{url: false, prefix: a}",
        "rediss://u:p%2F@a:1/2",
        "redis-cluster://a:1?node=b:2",
        "redis-sentinel://a:1?sentinelServiceName=m",
    ] {
        let config =
            valid(&format!("redis: {redis}\n{}", super::with_limit("rate: 1/s, on_store_failure: deny")));
        assert_eq!(config.redis.is_some(), redis.starts_with("redis"));
    }
}

#[test]
fn what_looks_unintended_is_a_warning() {
    let text = format!(
        "admin: 0.0.0.0:0\nupstreams: {{spare: 'http://b'}}\nlimits: {{idle: {{rate: 1/s}}}}\n{ROUTE}"
    );
    let warnings = Config::parse(&text, Path::new("p.yaml")).unwrap().warnings;
    let places: Vec<_> =
        warnings.iter().map(|warning| warning.split(": ").take(2).collect::<Vec<_>>()).collect();
    assert_eq!(places, [["p.yaml:1", "admin"], ["p.yaml:3", "limits.idle"], ["p.yaml:2", "upstreams.spare"]]);
}

#[test]
fn ten_thousand_routes_load_and_a_tie_among_them_is_found() {
    let routes: String =
        (0..10_000).map(|n| format!("- {{path: /r{n}, upstream: 'http://h{n}'}}\n")).collect();
    assert_eq!(valid(&format!("routes:\n{routes}")).routes.len(), 10_000);
    let error = parse(&format!("routes:\n{routes}- {{path: /R7, respond: {{}}}}")).unwrap_err();
    assert_eq!(error.line, Some(10_002));
    assert!(error.message.contains("line 9:"), "{error}");
}
