//! A client cannot respell its way past a limit.

use std::collections::HashSet;

use http::Request;
use serde_json::json;
use tidegate::admission::{Head, LookupError, Rejection};
use tidegate::fingerprint::Fingerprint;

use super::{Site, claims, config, one_limit, rulebook};

/// The fingerprint under `key` of a request for `target` with these header lines.
fn client(key: &str, target: &str, lines: &[(&str, &str)]) -> Result<Fingerprint, Rejection> {
    let request = lines.iter().fold(Request::get(target), |request, line| request.header(line.0, line.1));
    let request = request.body(()).unwrap();
    let rulebook = rulebook(&one_limit(&format!("key: {key}, rate: 1/s, on_missing_key: reject")));
    Ok(claims(&rulebook, 0, &Head::of(&request, [192, 0, 2, 1].into()))?[0].client)
}

#[test]
fn spellings_of_a_key_are_one_client() {
    let plain = Ok(Fingerprint::of("a b"));
    assert_eq!(client("bearer", "/", &[("authorization", "bEARER \t a ")]), Ok(Fingerprint::of("a")));
    assert_eq!(client("'query:k'", "/?x=1&%6b=a+b&k=a%20b", &[]), plain);
    assert_eq!(client("'cookie:k'", "/", &[("cookie", "kk=1;  k=\"a%20b\"")]), plain);
    assert_eq!(client("'header:k'", "/", &[("K", "a b"), ("k", "a b ")]), plain);
    assert_eq!(client("'query:Key'", "/?kEY=a+b", &[]), plain);
    assert_eq!(client("'cookie:Key'", "/", &[("cookie", "kEY=a b")]), plain);
    let basic = [("authorization", "basic  YW5uOnB3MQ"), ("authorization", "Basic YW5uOnB3MQ==")];
    assert_eq!(client("'header:authorization'", "/", &basic), Ok(Fingerprint::of("Basic YW5uOnB3MQ==")));
    let location = |target, host| {
        client("[host, path, bearer]", target, &[("host", host), ("authorization", "Bearer t")])
    };
    assert_eq!(location("/x/..//%41/", "A.test.:80").unwrap(), location("/a", "a.test").unwrap());
}

#[test]
fn two_values_for_one_part_are_refused() {
    let basic_and_bearer = [("authorization", "Basic a"), ("authorization", "Bearer b")];
    for found in [
        client("'query:k'", "/?k=&k=b", &[]),
        client("'query:k'", "/?k=a&K=b", &[]),
        client("'header:authorization'", "/", &[("authorization", "Bearer token 1")]),
        client("'header:k'", "/", &[("k", "a"), ("k", "b")]),
        client("bearer", "/", &basic_and_bearer),
        client("bearer", "/", &[("authorization", "Bearer token 1")]),
    ] {
        assert!(matches!(found, Err(Rejection::AmbiguousKey(_))), "{found:?}");
    }
}

#[test]
fn a_typed_key_names_the_client_that_a_request_does() {
    let yaml = "key: ['header:k', ip], rate: 1/s, overrides: [{name: pro, keys: p, rate: 2/s}]";
    let rulebook = rulebook(&one_limit(yaml));
    let typed = |values: &[&str]| {
        rulebook.limits()[0].look_up(values, &rulebook.config().clients).map(|(client, _)| client)
    };
    for (sent, values) in [("p", ["p", "2001:db8::/64"]), ("", ["ip:2001:db8::9", "2001:db8::9"])] {
        let request = Request::get("/").header("k", sent).body(()).unwrap();
        let claim = claims(&rulebook, 0, &Head::of(&request, "2001:db8::1".parse().unwrap())).unwrap()[0];
        let found = typed(&values).unwrap();
        assert_eq!((found.fingerprint, found.plan), (claim.client, claim.plan));
    }
    assert_eq!(typed(&["p", "nowhere"]), Err(LookupError::NotAnAddress(2)));
    assert!(matches!(typed(&["p"]), Err(LookupError::Count { wanted: 2, .. })));
}

#[test]
fn a_listed_key_is_read_as_a_request_is() {
    let request = Request::get("/my%20files").header("host", "api.test");
    let request = request.header("authorization", "Bearer t").body(()).unwrap();
    for (key, listed) in [
        ("'header:authorization'", "bearer  t"),
        ("path", "/My%20Files"),
        ("path", "/x/..//my files/"),
        ("host", "API.test:8443"),
    ] {
        let plan = format!("overrides: [{{name: pro, keys: '{listed}', rate: 2/s}}]");
        let rulebook = rulebook(&one_limit(&format!("key: {key}, rate: 1/s, {plan}")));
        let claimed = claims(&rulebook, 0, &Head::of(&request, [192, 0, 2, 1].into())).unwrap();
        assert_eq!(claimed[0].plan, 1, "{listed}");
    }
}

#[tokio::test]
async fn only_a_trusted_proxy_can_name_the_client() {
    let site = Site::start(&(one_limit("rate: 1/day") + "trusted_proxies: 127.0.0.2")).await;
    for (peer, forwarded_for, status) in [
        ("127.0.0.1", "203.0.113.1", 200),
        ("127.0.0.1", "203.0.113.2", 429),
        ("127.0.0.2", "203.0.113.1", 200),
        ("127.0.0.2", "198.51.100.1, [::ffff:203.0.113.1]:80", 429),
        ("127.0.0.2", "2001:db8::1", 200),
        ("127.0.0.2", "[2001:db8::2]", 429),
        ("127.0.0.2", "203.0.113.3, unknown", 200),
        ("127.0.0.2", "", 429),
    ] {
        let reply = site.get("/").from(peer).header("x-forwarded-for", forwarded_for).await;
        assert_eq!(reply.status, status, "{forwarded_for} from {peer}");
    }
}

#[tokio::test]
async fn client_ip_header_replaces_forwarded_for() {
    let trust = "trusted_proxies: 127.0.0.2\nclient_ip_header: cf-connecting-ip";
    let site = Site::start(&(one_limit("rate: 1/day") + trust)).await;
    let named = |ip| site.get("/").header("cf-connecting-ip", ip).header("x-forwarded-for", "192.0.2.1");
    assert_eq!(site.admits(2, || named("203.0.113.1").from("127.0.0.2")).await, 1);
    assert_eq!(site.admits(2, || named("203.0.113.2").from("127.0.0.2")).await, 1);
    let nominated = named("203.0.113.2").from("127.0.0.2").header("connection", "CF-Connecting-IP");
    assert_eq!(nominated.await.status, 429);
    assert!(named("203.0.113.3").await.json()["headers"]["cf-connecting-ip"].is_null());
}

#[tokio::test]
async fn a_missing_key_follows_on_missing_key() {
    for (choice, statuses) in [("ip", [200, 429]), ("reject", [401, 401]), ("skip", [200, 200])] {
        let limit = format!("key: 'header:x-api-key', rate: 1/day, on_missing_key: {choice}");
        let site = Site::start(&one_limit(&limit)).await;
        assert_eq!(site.keyed("127.0.0.1").await.status, 200);
        assert_eq!([site.get("/").await.status, site.keyed("").await.status], statuses);
    }
}

#[tokio::test]
async fn a_key_that_the_upstream_would_not_see_as_ours_counts_as_missing() {
    let site = Site::start(&one_limit("key: 'header:x-api-key', rate: 1/day")).await;
    let underscored = site.get("/").header("x_api_key", "a").header("x_other", "b").await.json();
    assert!(underscored["headers"]["x_api_key"].is_null());
    assert_eq!(underscored["headers"]["x_other"][0], "b");
    assert_eq!(site.keyed("fresh").header("connection", "X-Api-Key").await.status, 429);
}

#[tokio::test]
async fn each_value_of_a_repeated_cookie_is_charged() {
    let site = Site::start(&one_limit("key: 'cookie:sid', rate: 2/day")).await;
    let with = |cookies| site.get("/").header("cookie", cookies);
    assert_eq!(with("sid=a").await.status, 200);
    assert_eq!(with("sid=b; sid=; SID=a; sid=b").await.header("x-ratelimit-remaining"), Some("0"));
    let refusal = with("sid=c; sid=a").await;
    assert_eq!((refusal.status, &refusal.json()["violated-policies"]), (429, &json!(["l"])));
    assert_eq!([site.decisions("allowed").await, site.decisions("refused").await], [2.0, 1.0]);
    assert_eq!([site.admits(3, || with("sid=b")).await, site.admits(3, || with("sid=c")).await], [1, 2]);
    assert_eq!(with("sid=1; sid=2; sid=3; sid=4").await.status, 200);
    assert_eq!(with("sid=1; sid=2; sid=3; sid=4; sid=5").await.status, 400);
}

#[test]
fn repeated_cookies_make_a_bounded_number_of_claims() {
    let cookies = ["a", "b", "c"].map(|name| format!("{name}=1; {name}=2; {name}=3; {name}=4")).join("; ");
    let request = Request::get("/").header("cookie", cookies).body(()).unwrap();
    let count = |limits: usize, options: &str| {
        let limit = |n| format!("l{n}: {{rate: 1/s, all_routes: true, {options}}}");
        let rulebook =
            rulebook(&config(&Vec::from_iter((0..limits).map(limit)).join(","), "{upstream: app}"));
        let claims = claims(&rulebook, 0, &Head::of(&request, [192, 0, 2, 1].into()))?;
        Ok(HashSet::<_>::from_iter(claims.iter().map(|claim| (claim.limit, claim.client))).len())
    };
    assert_eq!(count(2, "key: ['cookie:a', ip, 'cookie:b']"), Ok(32));
    assert_eq!(count(17, "key: 'cookie:a'"), Err(Rejection::TooManyClaims));
    assert_eq!(count(17, "key: 'cookie:a', shadow: true"), Ok(0));
    assert_eq!(count(1, "key: 'cookie:a', exempt: {keys: ['1']}"), Ok(3));
    assert!(matches!(
        count(1, "key: ['cookie:a', 'cookie:b', 'cookie:c']"),
        Err(Rejection::TooManyValues(_))
    ));
}

#[test]
fn each_kind_of_header_names_the_client() {
    let peer = "10.0.0.1";
    for (header, skip, value, client) in [
        ("forwarded", 0, r#"proto=https;For="203.0.113.1:4711""#, "203.0.113.1"),
        ("forwarded", 0, r#"for=192.0.2.1, for="[2001:db8::1]:_port", for=10.0.0.2"#, "2001:db8::1"),
        ("forwarded", 0, r#"for="192.0.2.1, for=203.0.113.1"#, "203.0.113.1"),
        ("forwarded", 0, r#"for=203.0.113.1;host="a\";for=192.0.2.1, for=192.0.2.2""#, "203.0.113.1"),
        ("forwarded", 0, "for=192.0.2.1, for=_hidden", peer),
        ("forwarded", 0, "for=192.0.2.1, proto=https", peer),
        ("forwarded", 0, "for=192.0.2.1;for=192.0.2.2", peer),
        ("cloudfront-viewer-address", 0, "203.0.113.1:46532", "203.0.113.1"),
        ("cloudfront-viewer-address", 0, "2001:db8::1:443", "2001:db8::1"),
        ("cloudfront-viewer-address", 0, "2001:db8:0:0:0:0:0:1:46532", "2001:db8::1"),
        ("x-forwarded-for", 1, "192.0.2.1, 203.0.113.1,198.51.100.1", "203.0.113.1"),
        ("x-forwarded-for", 1, "198.51.100.1", peer),
    ] {
        let trust =
            format!("trusted_proxies: 10.0.0.0/8\nclient_ip_header: {header}\nclient_ip_skip: {skip}");
        let mut request = Request::get("/").header(header, value).body(()).unwrap();
        let rulebook = rulebook(&(one_limit("rate: 1/s") + &trust));
        let arrival = rulebook.header_filter.apply(request.headers_mut(), peer.parse().unwrap());
        assert_eq!(arrival.address.to_string(), client, "{value}");
        assert_eq!(arrival.address_unreadable, client == peer, "{value}");
    }
}

#[tokio::test]
async fn an_unreadable_address_is_reported_once() {
    let site = Site::start(&(one_limit("rate: 9/s") + "trusted_proxies: 127.0.0.2")).await;
    let warnings_after = async |peer, value| {
        site.get("/").from(peer).header("x-forwarded-for", value).await;
        site.log().matches("cannot read a client's address in x-forwarded-for").count()
    };
    assert_eq!(warnings_after("127.0.0.1", "nonsense").await, 0);
    assert_eq!(warnings_after("127.0.0.2", "nonsense, 203.0.113.1").await, 0);
    assert_eq!(warnings_after("127.0.0.2", "nonsense").await, 1);
    assert_eq!(warnings_after("127.0.0.2", "more nonsense").await, 1);
    assert!(!site.log().contains("nonsense"));
}

#[tokio::test]
async fn an_underscore_does_not_get_a_header_past_its_removal() {
    let site = Site::start(&config("", "{upstream: app, request_headers: {remove: x-user}}")).await;
    assert!(site.get("/").header("x_user", "admin").await.json()["headers"]["x_user"].is_null());
}
