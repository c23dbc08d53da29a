//! The dialects that ask over plain HTTP, asked directly.

use super::decider;
use crate::support::{Call, Echo, Proxy, Raw};

const API: &str = "
    limits: {l: {key: 'header:x-api-key', rate: 1/hour}}
    routes: {path: /api, limits: l}";

fn question(proxy: &Proxy, uri: &str) -> Call {
    proxy.get("/").header("x-forwarded-uri", uri)
}

fn from_nginx(proxy: &Proxy, uri: &str) -> Call {
    proxy.get("/").header("x-original-uri", uri)
}

#[tokio::test]
async fn forward_auth_gets_200_with_the_quota_or_the_usual_refusal() {
    let proxy = decider("forward_auth", API).await;
    let (allowed, refused) = (question(&proxy, "/api").await, question(&proxy, "/api").await);
    assert_eq!(
        (allowed.status, allowed.header("x-ratelimit-remaining"), allowed.text()),
        (200, Some("0"), "")
    );
    assert_eq!((refused.status, &refused.json()["violated-policies"][0]), (429, &"l".into()));
    assert!(refused.header("retry-after").is_some() && refused.header("x-ratelimit-reset").is_some());
    let unrouted = question(&proxy, "/other").await;
    assert_eq!((unrouted.status, unrouted.header("x-ratelimit-limit")), (200, None));
    let limited = [("route", "/api"), ("status", "429"), ("outcome", "limited")];
    assert_eq!(proxy.metric("tidegate_requests_total", &limited).await, 1.0);
    assert_eq!(proxy.metric("tidegate_requests_total", &[("outcome", "error")]).await, 0.0);
}

#[tokio::test]
async fn nginx_gets_204_or_an_empty_403_with_the_true_status() {
    let proxy = decider("nginx", API).await;
    let allowed = from_nginx(&proxy, "/api").await;
    assert_eq!((allowed.status, allowed.header("x-ratelimit-limit")), (204, Some("1")));
    let refused = from_nginx(&proxy, "/api").await;
    let ambiguous = from_nginx(&proxy, "/api").header("x-api-key", "a").header("x-api-key", "b").await;
    for (reply, status) in [(refused, "429"), (ambiguous, "400")] {
        assert_eq!((reply.status, reply.header("x-tidegate-status")), (403, Some(status)));
        assert_eq!(reply.header("content-length"), Some("0"));
    }
}

#[tokio::test]
async fn a_question_without_its_own_dialects_uri_is_400_and_names_the_header() {
    let (forward_auth, nginx) = (decider("forward_auth", API).await, decider("nginx", API).await);
    let cases = [
        (from_nginx(&forward_auth, "/free"), "x-forwarded-uri"),
        (question(&nginx, "/free"), "x-original-uri"),
        (question(&forward_auth, "/free").header("x-forwarded-uri", "/api"), "x-forwarded-uri"),
        (question(&forward_auth, "api"), "x-forwarded-uri"),
        (question(&forward_auth, "/free").header("x-forwarded-method", "G T"), "x-forwarded-method"),
    ];
    for (call, header) in cases {
        let reply = call.await;
        assert!(reply.status == 400 && reply.text().to_lowercase().contains(header), "{reply:?}");
    }
}

#[tokio::test]
async fn no_spelling_or_kind_of_request_turns_a_refusal_into_a_success() {
    let upstream = Echo::start().await;
    let yaml = format!(
        "
        cors_origins: '*'
        limits:
          none: {{rate: 0/s}}
          degraded: {{rate: 0/s, on_limit: {{respond: {{status: 200, body: stale}}}}}}
          diverted: {{rate: 0/s, on_limit: {{upstream: '{}'}}}}
          busy: {{rate: 0/s, on_limit: {{respond: {{status: 503}}}}}}
        routes:
          - {{path: /api, limits: none}}
          - {{path: /degraded, limits: degraded}}
          - {{path: /diverted, limits: diverted}}
          - {{path: /busy, limits: busy}}
          - {{path: /closed, respond: {{status: 501}}}}",
        upstream.url
    );
    let proxy = decider("forward_auth", &yaml).await;
    for uri in ["/API/", "//api", "/x/../%61pi", "/api#x", "/api?q=\"<>", "/degraded", "/diverted"] {
        assert_eq!(question(&proxy, uri).await.status, 429, "{uri}");
    }
    let mut raw = Raw::connect(proxy.address).await;
    raw.send(b"GET / HTTP/1.1\r\nhost: a\r\nx-forwarded-uri: /api/\xff?\xe9\r\n\r\n").await;
    assert_eq!(raw.status().await, Some(429));
    let grpc = question(&proxy, "/api").header("content-type", "application/grpc");
    let preflight =
        proxy.request("OPTIONS", "/").header("x-forwarded-uri", "/api").header("origin", "http://a");
    let preflight = preflight.header("access-control-request-method", "PUT");
    assert_eq!([grpc.await.status, preflight.await.status], [429, 429]);
    assert_eq!(
        [question(&proxy, "/busy").await.status, question(&proxy, "/closed").await.status],
        [503, 501]
    );
    assert!(upstream.seen().is_empty());
}

#[tokio::test]
async fn the_method_host_query_and_address_are_those_of_the_request_that_is_asked_about() {
    let yaml = "
        trusted_proxies: [10.0.0.0/8]
        client_ip_header: x-real-ip
        limits: {l: {key: [ip, 'query:id'], rate: 1/hour}}
        routes: {host: shop.example, methods: POST, limits: l}";
    let proxy = decider("forward_auth", yaml).await;
    let cases = [
        ("POST", "shop.example:8443", "/?id=1", "203.0.113.1", 200),
        ("POST", "SHOP.example", "/?id=1", "198.51.100.9, 203.0.113.1, 10.0.0.1", 429),
        ("POST", "shop.example", "/?id=2", "203.0.113.1", 200),
        ("POST", "shop.example", "/?id=1", "203.0.113.1, 127.0.0.1", 200),
        ("GET", "shop.example", "/?id=1", "203.0.113.1", 200),
        ("POST", "mail.example", "/?id=1", "203.0.113.1", 200),
    ];
    for (at, (method, host, uri, hops, status)) in cases.into_iter().enumerate() {
        let call =
            question(&proxy, uri).header("x-forwarded-method", method).header("x-forwarded-host", host);
        let call = call.header("x-forwarded-for", hops).header("x-real-ip", &format!("192.0.2.{at}"));
        assert_eq!(call.await.status, status, "case {at}");
    }
}

#[tokio::test]
async fn only_loopback_and_trusted_proxies_may_ask() {
    let yaml = "
        listen: {address: '127.0.0.1:0', decide: forward_auth, proxy_protocol: true}
        trusted_proxies: [127.0.0.1, 10.0.0.0/8]
        limits: {l: {key: global, rate: 2/hour, all_routes: true}}";
    let proxy = Proxy::start(yaml).await;
    for (asker, status) in [("203.0.113.1", 403), ("10.0.0.1", 200), ("127.0.0.9", 200), ("10.0.0.1", 429)] {
        let mut raw = Raw::connect(proxy.address).await;
        raw.send(format!("PROXY TCP4 {asker} 127.0.0.1 1 2\r\n")).await;
        raw.send("GET / HTTP/1.1\r\nhost: a\r\nx-forwarded-uri: /\r\n\r\n").await;
        assert_eq!(raw.status().await, Some(status), "{asker}");
    }
}

#[tokio::test]
async fn a_forwarding_listener_shares_the_counts_and_keeps_what_a_decider_leaves_out() {
    let upstream = Echo::start().await;
    let yaml = |rate| {
        format!(
            "
            listen: ['127.0.0.1:0', {{address: '127.0.0.1:0', decide: forward_auth}}]
            limits:
              l: {{key: global, rate: {rate}/hour}}
              failures: {{key: global, rate: 0/hour, count_status: [401]}}
            routes:
              - {{path: /, upstream: '{0}', limits: l}}
              - {{path: /login, upstream: '{0}', limits: failures}}",
            upstream.url
        )
    };
    let proxy = Proxy::start(&yaml(2)).await;
    let log = proxy.log();
    let second = log.split("listening address=").nth(2).unwrap().split_whitespace().next().unwrap();
    let ask = async |uri| {
        Call::new(second.parse().unwrap(), "GET", "/").header("x-forwarded-uri", uri).await.status
    };
    assert_eq!([ask("/").await, proxy.get("/").await.status, ask("/").await], [200, 200, 429]);
    assert_eq!([ask("/login").await, proxy.get("/login").await.status], [200, 429]);
    assert_eq!(upstream.seen(), ["/"]);
    proxy.reload(&yaml(3)).await;
    assert_eq!([ask("/").await, ask("/").await], [200, 429]);
}

#[tokio::test]
async fn a_respelling_that_has_no_route_pays_the_limit() {
    let yaml = "limits: {l: {rate: 1/hour}}\nroutes: {path: /login, case_sensitive: true, limits: l}";
    let proxy = decider("nginx", yaml).await;
    for (uri, status) in [("/LOGIN", 204), ("/LOGIN", 403), ("/login", 403), ("/other", 204)] {
        assert_eq!(from_nginx(&proxy, uri).await.status, status, "{uri}");
    }
}

#[tokio::test]
async fn what_only_a_forwarding_listener_can_do_is_refused() {
    let yaml = "
listen: [{address: '127.0.0.1:0', decide: forward_auth}, '127.0.0.2:0']
limits: {l: {rate: 9/hour}}
routes:
  - {path: /quota, quota: l}
  - {path: /denied, deny: {'body:tools': {present: true}}, respond: {}}
  - {path: /chosen, when: {'body:op': export}, respond: {}}
  - {path: /filled, respond: {body: '{body:id}'}}";
    let proxy = Proxy::start(yaml).await;
    for (uri, cause) in [("/quota", "`quota`"), ("/denied", "body"), ("/chosen", "body")] {
        let reply = question(&proxy, uri).await;
        assert!(reply.status == 403 && reply.text().contains(cause), "{uri}: {reply:?}");
    }
    assert_eq!(question(&proxy, "/filled").await.status, 200);
}
