//! The same requests to a real nginx and to Tidegate on the import of its configuration.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::pair::{Pair, Sent};
use crate::support::Call;

const SITE: &str = include_str!("site.conf");

fn get(target: &str, (name, value): (&'static str, &str)) -> Sent {
    Sent {
        listener: 0,
        from: "127.0.0.1",
        method: "GET",
        target: target.into(),
        headers: vec![(name, value.into())],
    }
}

impl Pair {
    /// Sends one request to each, and returns their common status.
    async fn status(&self, target: &str, header: (&'static str, &str)) -> u16 {
        let [expected, got] = self.outcomes(&get(target, header)).await;
        assert_eq!(got, expected, "{target} with {header:?}\n{}", self.notes);
        got.status
    }
}

#[tokio::test]
async fn both_route_forward_and_refuse_alike() {
    let pair = Pair::start(SITE).await;
    let from = |address| ("x-forwarded-for", address);
    let cases: [(&str, (&str, &str), &[u16]); 18] = [
        ("/page?a=1", from("203.0.113.1"), &[200, 200, 200, 200, 429]),
        ("/login/help", from("203.0.113.1"), &[429]),
        ("/page", from("203.0.113.2, 127.0.0.1"), &[200]),
        ("/login", from("203.0.113.1"), &[200, 200, 418]),
        ("/login", from("2001:db8::1"), &[200, 200, 418]),
        ("/login", from("2001:db8::2"), &[200]),
        ("/trial/a", from("203.0.113.1"), &[200, 200, 200]),
        ("/guests/a", from("203.0.113.1"), &[200, 429]),
        ("/guests/a", from("198.51.100.9"), &[200, 200, 200]),
        ("/api/users?page=2", ("x-api-key", "a"), &[200, 200, 429]),
        ("/api/users", ("x-other", "no key"), &[200, 200, 200]),
        ("/api/ping", ("x-api-key", "a"), &[200, 200, 200]),
        ("/static/a.php", ("x-api-key", "b"), &[200]),
        ("/a.PHP", from("203.0.113.3"), &[403]),
        ("/old/a", from("203.0.113.1"), &[301]),
        ("/cart/a", ("host", "shop.test"), &[200]),
        ("/cart/a", ("host", "eu.shop.test"), &[200, 503]),
        ("/page", ("host", "shop.test"), &[404]),
    ];
    for (target, header, expected) in cases {
        let mut statuses = Vec::new();
        for _ in expected {
            statuses.push(pair.status(target, header).await);
        }
        assert_eq!(statuses, expected, "{target} with {header:?}");
    }
}

#[tokio::test]
async fn both_pick_the_same_location() {
    let pair = Pair::start(include_str!("locations.conf")).await;
    let folders =
        "/ /staff /staff/ /staff-news/ /. /admin/ /private/ /administer /vault/ /vault/open/ /app/ /app/b/
        /app/old/ /files/ /pair/";
    let mut statuses = BTreeSet::new();
    for folder in folders.split_whitespace() {
        for file in ["a", "a/", "a.php", "a.php%0A", "a.css", ".htaccess", "run.php"] {
            statuses.insert(pair.status(&format!("{folder}{file}"), ("x-other", "a")).await);
        }
    }
    assert_eq!(statuses, [200, 403, 404].into());
    for path in ["/admin/", "/private/", "/staff", "/vault/", "/pair"] {
        assert_eq!(pair.status(path, ("x-other", "a")).await, 403, "{path}");
    }
}

#[tokio::test]
async fn a_respelled_path_goes_where_it_did_and_still_pays_the_limit() {
    let pair = Pair::start(
        r"limit_req_zone $remote_addr zone=z:1m rate=1r/m;
        server { listen ADDRESS0;
            location / { deny all; }
            location = /health { proxy_pass http://UPSTREAM; }
            location /app/ { proxy_pass http://UPSTREAM; }
            location = /app/login { limit_req zone=z; proxy_pass http://UPSTREAM; }
            location ~ \.php$ { deny all; } }",
    )
    .await;
    for (path, status) in [
        ("/health", 200),
        ("/health/", 403),
        ("/HEALTH", 403),
        ("/health;a", 403),
        ("/app/a;.php", 403),
        ("/app", 301),
        ("/app/login", 200),
    ] {
        assert_eq!(pair.status(path, ("x-other", "a")).await, status, "{path}");
    }
    for path in ["/app/LOGIN", "/app/login/", "/app/login;a"] {
        assert_eq!(
            pair.outcomes(&get(path, ("x-other", "a"))).await.map(|outcome| outcome.status),
            [200, 503],
            "{path}"
        );
    }
}

#[tokio::test]
async fn both_keep_one_count_for_a_zone_and_read_its_key_alike() {
    let pair = Pair::start(
        r#"limit_req_zone $http_api_key zone=z:1m rate=1r/m; underscores_in_headers on;
        map $uri $unless_styles { ~\.css$ ""; default $http_api_key; }
        limit_req_zone $unless_styles zone=pages:1m rate=1r/m;
        server { listen ADDRESS0;
            location /one { limit_req zone=z; proxy_pass http://UPSTREAM; }
            location /three { limit_req zone=z burst=2 nodelay; proxy_pass http://UPSTREAM; }
            location /other { limit_req zone=z burst=2 delay=1; proxy_pass http://UPSTREAM; }
            location /pages/ { limit_req zone=pages; proxy_pass http://UPSTREAM; } }"#,
    )
    .await;
    for (key, steps) in [
        ("a", [("/three", 200), ("/one", 503), ("/three", 200), ("/three", 200), ("/three", 503)]),
        ("b", [("/one", 200), ("/other", 200), ("/three", 200), ("/three", 503), ("/one", 503)]),
        (
            "c",
            [
                ("/pages/a.css", 200),
                ("/pages/a", 200),
                ("/pages/a.css", 200),
                ("/pages/b", 503),
                ("/one", 200),
            ],
        ),
    ] {
        for ((path, status), name) in steps.into_iter().zip(["api_key", "api-key"].into_iter().cycle()) {
            assert_eq!(pair.status(path, (name, key)).await, status, "{path} with {name}: {key}");
        }
    }
}

#[tokio::test]
async fn both_queue_a_burst() {
    let pair = Pair::start(SITE).await;
    for address in pair.addresses(0) {
        let started = Instant::now();
        let replies = join_all((0..4).map(|_| Call::new(address, "GET", "/queue/a").into_future())).await;
        assert!(replies.iter().all(|reply| reply.status == 200));
        assert!(started.elapsed() > Duration::from_millis(280), "four turns at 10/s take 300 ms");
    }
}

#[tokio::test]
async fn both_cap_requests_in_flight() {
    let pair = Pair::start(SITE).await;
    let held = pair
        .addresses(0)
        .map(|address| tokio::spawn(Call::new(address, "GET", "/slow/a?hold").into_future()));
    pair.upstream.await_requests(2).await;
    assert_eq!(pair.status("/slow/a", ("x-other", "a")).await, 503);
    pair.upstream.release();
    assert!(join_all(held).await.into_iter().all(|reply| reply.unwrap().status == 200));
}
