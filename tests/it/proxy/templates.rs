//! Templates in headers and bodies, and what a client's text can do in them.

use serde_json::json;
use tidegate::config::Config;

use super::{Site, UPSTREAM, config};

async fn responding(respond: &str) -> Site {
    Site::start(&format!("routes:\n- respond: {respond}")).await
}

#[tokio::test]
async fn edits_read_the_request_as_it_arrived() {
    let route = r#"{upstream: app, path: /a, strip_prefix: true,
        request_headers: {remove: x-in, set: {x-who: "{ip} {query:user} {header:x-in}", x-json: '{"a": {}}'}, add: {x-hop: "{method}"}},
        response_headers: {set: {x-was: "{target} {header:x-in}"}, add: {vary: cookie}}}"#;
    let site = Site::start(&config("", &route.replace('\n', ""))).await;
    let target = "/a/B?user=ann&header=vary:accept";
    let reply = site.get(target).header("x-in", "1").header("x-who", "me").header("x-hop", "0").await;
    let seen = &reply.json()["headers"];
    assert_eq!([&seen["x-who"], &seen["x-json"]], [&json!(["127.0.0.1 ann 1"]), &json!([r#"{"a": {}}"#])]);
    assert_eq!([&seen["x-hop"], &seen["x-in"]], [&json!(["0", "GET"]), &json!(null)]);
    assert_eq!(reply.header("x-was"), Some(&*format!("{target} 1")));
    assert_eq!(Vec::from_iter(reply.headers.get_all("vary")), ["accept", "cookie"]);

    for absent in ["/a", "/a?user=", "/a?user=ann&user=bob"] {
        let forged =
            site.get(absent).header("x-in", "1").header("x-who", "me").header("x_who", "me").await.json();
        assert!(forged["headers"]["x-who"].is_null() && forged["headers"]["x_who"].is_null(), "{absent}");
    }
}

#[tokio::test]
async fn a_request_id_is_one_for_the_request_and_only_a_trusted_proxy_may_choose_it() {
    let edit = r#"{set: {x-request-id: "{request_id}"}}"#;
    let route = format!("{{upstream: app, request_headers: {edit}, response_headers: {edit}}}");
    let site = Site::start(&(config("", &route) + "trusted_proxies: 127.0.0.2")).await;
    let id = async |from, sent| {
        let reply = site.get("/").from(from).header("x-request-id", sent).await;
        assert_eq!(reply.json()["headers"]["x-request-id"], json!([reply.header("x-request-id")]));
        reply.header("x-request-id").unwrap().to_owned()
    };
    assert_eq!(id("127.0.0.2", "theirs").await, "theirs");
    let made = [id("127.0.0.1", "theirs").await, id("127.0.0.2", "two words").await];
    assert!(made[0] != made[1] && made.iter().all(|id| id.len() == 32), "{made:?}");
}

#[tokio::test]
async fn a_clients_text_stays_one_value_in_a_header() {
    let site = responding(
        r#"{headers: {x-a: "{query:q}", x-b: 'f="{query:q}"', set-cookie: "a={query:q}; Secure", location: "/{query:q}?from={target}"}}"#,
    )
    .await;
    let reply = site.get("/?q=/b.test%22;%0D%0Ax:1&z").await;
    assert_eq!(reply.header("x-a"), Some(r#"/b.test";%0D%0Ax:1"#));
    assert_eq!(reply.header("x-b"), Some(r#"f="/b.test\";%0D%0Ax:1""#));
    assert_eq!(reply.header("set-cookie"), Some("a=/b.test%22%3B%0D%0Ax%3A1; Secure"));
    let location = "/.//b.test%22%3B%0D%0Ax%3A1?from=/%3Fq%3D/b.test%2522%3B%250D%250Ax%3A1%26z";
    assert_eq!(reply.header("location"), Some(location));
}

#[tokio::test]
async fn a_redirect_stays_on_the_host_that_it_names() {
    let site =
        responding(r#"{status: 301, headers: {location: "{target}", link: "<https://{host}{target}>"}}"#)
            .await;
    for (target, location) in
        [("/a?b=c&d", "/a?b=c&d"), ("//b.test/", "/.//b.test/"), ("/\\b.test", "/%5Cb.test")]
    {
        assert_eq!(site.get(target).await.header("location"), Some(location));
    }
    let reply = site.get("//a?b").header("host", "[::1]:80").await;
    assert_eq!(reply.header("link"), Some("<https://[::1]//a?b>"));
}

#[tokio::test]
async fn a_body_is_escaped_for_its_type() {
    let target = "/?q=%22%3Cb%3E%5C%0A%26";
    let json = r#"{headers: {content-type: application/problem+json}, body: '{"a": "\"{query:q}", "b":{query:q}, "c": {query:r}}'}"#;
    let reply = responding(json).await.get(target).await;
    assert_eq!(reply.json(), json!({"a": "\"\"<b>\\\n&", "b": "\"<b>\\\n&", "c": ""}));

    let html = r#"{headers: {content-type: "text/html; charset=utf-8"}, body: "<style>p{color:red}</style>{query:q}"}"#;
    let reply = responding(html).await.get(target).await;
    assert_eq!(reply.text(), "<style>p{color:red}</style>&quot;&lt;b&gt;\\\n&amp;");

    let reply = responding(r#"{body: "{query:q}"}"#).await.get(target).await;
    assert_eq!(reply.text(), "\"<b>\\\n&");
    assert_eq!(reply.header("content-type"), Some("text/plain; charset=utf-8"));
    assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
}

#[tokio::test]
async fn a_refusal_and_a_breakers_fallback_are_filled_in_too() {
    let site = Site::start(&format!(
        r#"
        upstreams: {{app: {{servers: {UPSTREAM}, circuit_breaker: {{error_count: 0, min_requests: 1, open_for: 1h, fallback: {{respond: {{body: "down {{target}}"}}}}}}}}}}
        limits: {{l: {{rate: 2/day, on_limit: {{respond: {{body: "slow down, {{ip}}"}}}}}}}}
        routes: [{{path: /a, strip_prefix: true, upstream: app, limits: l}}]"#
    ))
    .await;
    assert_eq!(site.get("/a?status=500").await.status, 500);
    assert_eq!(site.get("/a/b").await.text(), "down /a/b");
    assert_eq!(site.get("/a").await.text(), "slow down, 127.0.0.1");
}

#[test]
fn an_nginx_variable_draws_a_warning_that_shows_no_other_text() {
    let warnings = |value: &str| {
        let route = format!("{{upstream: app, request_headers: {{add: {{x-a: ['{value}']}}}}}}");
        Config::parse(&config("", &route), "proxy.yaml".as_ref()).unwrap().warnings
    };
    assert!(warnings("https://$host/")[0].contains("write {host}"));
    assert!(!warnings("SECRET $http_user_agent")[0].contains("SECRET"));
    assert_eq!(warnings("$5 $schema $hosts {ip}"), [""; 0]);
}
