//! `when`, `unless`, `allow` and `deny`, and the attributes that they read.

use super::statuses;
use crate::config::folder_with;
use crate::proxy::{Site, config, one_limit};
use crate::support::{Proxy, eventually};

#[tokio::test]
async fn a_limit_applies_only_where_its_conditions_let_it() {
    let guard = "when: [{'header:x-kind': {matches: '^bot'}}, {'query:bulk': {present: true}, method: post}], unless: {path: /free/*}";
    let site = Site::start(&one_limit(&format!("rate: 0/s, {guard}"))).await;
    let bot = |target| site.get(target).header("x-kind", "BOTTY");
    let calls = [
        bot("/"),
        bot("/free"),
        bot("/free/a/../../x"),
        site.request("POST", "/?bulk=1"),
        bot("/Free/%61"),
        site.get("/?bulk=1"),
        site.get("/").header("x-kind", "robot"),
    ];
    assert_eq!(statuses(calls).await, [429, 429, 429, 429, 200, 200, 200]);

    let twice = |target| bot(target).header("x-kind", "person");
    assert_eq!(statuses([twice("/"), twice("/free/a")]).await, [400, 200]);
    let alias = site.get("/").header("x_kind", "bot").await.json();
    assert!(alias["headers"].get("x_kind").is_none(), "the upstream might take it for x-kind");
}

#[tokio::test]
async fn a_plan_with_members_and_conditions_needs_both() {
    let plans = "{keys: gold, when: {method: GET}, rate: 9/h}, {unless: {'cookie:tier': free}, rate: 5/h}";
    let site =
        Site::start(&one_limit(&format!("key: 'header:x-api-key', rate: 2/h, overrides: [{plans}]"))).await;
    for (call, budget) in [
        (site.keyed("gold"), "9"),
        (site.request("PUT", "/").header("x-api-key", "gold"), "5"),
        (site.keyed("other").header("cookie", "tier=free"), "2"),
    ] {
        assert_eq!(call.await.header("x-ratelimit-limit"), Some(budget));
    }
    assert_eq!(site.keyed("other").header("cookie", "tier=free; tier=paid").await.status, 400);
}

#[tokio::test]
async fn routes_with_conditions_go_first_among_equals_and_are_otherwise_absent() {
    let routes = [
        "path: /",
        "path: /a",
        "path: /a, when: {'query:x': ['1', '2']}",
        "path: /a, when: {'query:x': ['2', '3']}",
        "path: /a/b, unless: {'query:x': {present: true}}",
        "path: /a, methods: POST",
        "path_regex: ^/r",
        "path_regex: ^/r, when: {'query:x': '1'}",
    ];
    let routes =
        routes.iter().enumerate().map(|(at, route)| format!("{{{route}, respond: {{body: '{at}'}}}}"));
    let proxy = Proxy::start(&format!("routes: [{}]", Vec::from_iter(routes).join(", "))).await;
    for (target, route) in [
        ("/a", "1"),
        ("/a?x=2", "2"),
        ("/a?x=3", "3"),
        ("/a/b", "4"),
        ("/a/b?x=1", "2"),
        ("/r", "6"),
        ("/r?x=1", "7"),
        ("/?x=1&x=2", "0"),
    ] {
        assert_eq!(proxy.get(target).await.text(), route, "{target}");
    }
    assert_eq!(proxy.request("POST", "/a?x=1").await.text(), "5");
    assert_eq!(proxy.get("/a?x=1&x=9").await.status, 400);
}

#[tokio::test]
async fn deny_and_allow_apply_at_both_levels_before_any_limit_and_follow_their_file() {
    let yaml = "deny: {'header:x-api-key': {file: stolen.txt}}\nlimits: {l: {key: global, rate: 1/h}}\n\
                routes: {path: /staff, allow: {ip: 127.0.0.2/31}, deny: {ip: 127.0.0.3}, limits: l, respond: {}}";
    let proxy = Proxy::start_in(folder_with(&[("stolen.txt", "\u{feff}a\r\nb\r\n")]), yaml).await;
    let call =
        |target, host, key| proxy.get(target).from(&format!("127.0.0.{host}")).header("x-api-key", key);
    let calls = [
        call("/staff", 1, "c"),
        call("/staff", 3, "c"),
        call("/staff", 2, "a"),
        call("/none", 2, "b"),
        call("/staff", 2, "c"),
    ];
    assert_eq!(statuses(calls).await, [403, 403, 403, 403, 200]);
    std::fs::write(proxy.path("stolen.txt"), "c\n").unwrap();
    eventually("the file is read again", async || call("/staff", 2, "c").await.status == 403).await;
}

#[tokio::test]
async fn a_route_can_have_a_limit_for_each_of_a_hundred_tenants() {
    let limits =
        (0..100).map(|n| format!("t{n}: {{rate: {n}/h, all_routes: true, when: {{'segment:1': t{n}}}}}"));
    let site = Site::start(&config(&Vec::from_iter(limits).join(", "), "{upstream: app}")).await;
    for (target, admitted) in [("/t2/a", 2), ("/T3", 3), ("/other", 5)] {
        assert_eq!(site.admits(5, || site.get(target)).await, admitted);
    }
}

#[tokio::test]
async fn the_attributes_have_one_form() {
    let body = "{basic_user} {segment:2} {subnet} {scheme}";
    let proxy =
        Proxy::start(&format!("trusted_proxies: 127.0.0.2\nroutes: {{respond: {{body: '{body}'}}}}")).await;
    let call = |from| {
        let call = proxy.get("/x/../a//%42;v=1/c").from(from).header("authorization", "basic IEFubiA6cHc");
        call.header("x-forwarded-for", "2001:db8:1:2::3").header("x-forwarded-proto", "https")
    };
    assert_eq!(call("127.0.0.1").await.text(), "ann b 127.0.0.0/24 http");
    assert_eq!(call("127.0.0.2").await.text(), "ann b 2001:db8:1::/48 https");
}
