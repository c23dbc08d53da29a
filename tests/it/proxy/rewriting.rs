//! `case_sensitive`, `rewrite`, and what becomes of an upstream's redirects.

use super::{Site, UPSTREAM, config};

#[tokio::test]
async fn a_case_sensitive_route_takes_only_its_own_spelling() {
    let route =
        |matcher: &str, name| format!("{{{matcher}, case_sensitive: true, respond: {{body: {name}}}}}");
    let mut routes = vec![
        route("path_regex: '^/health$'", "health"),
        route(r"path_regex: '\.php$'", "php"),
        route("path_regex: '^/a'", "a"),
        route("path_regex: '(?i)^/any/'", "any"),
        route("path: /Docs/*/X", "docs"),
        "{path: /docs/*/x, respond: {body: loose}}, {respond: {body: rest}}".into(),
    ];
    // Enough under one beginning to be tried as a set.
    routes.extend((0..5).map(|n| route(&format!("path_regex: '^/Q.{n}'"), "q")));
    let site = Site::start(&config("", &routes.join(", "))).await;
    for (name, paths) in [
        ("health", "/health //health /%68ealth /x/../health"),
        ("php", "/x.php /a;.php /x%2Ephp"),
        ("a", "/a /ab /a/ /a.php/"),
        ("any", "/ANY/ /Any%2fx"),
        ("docs", "/Docs/1/X /Docs/a/X/ //%44ocs;v/a/X/y"),
        ("loose", "/docs/1/X /Docs/1/x"),
        ("q", "/Qa3"),
        ("rest", "/health/ /Health /health;x /x.PHP /A /Any /qa3"),
    ] {
        for path in paths.split(' ') {
            assert_eq!(site.get(path).await.text(), name, "{path}");
        }
    }
}

#[tokio::test]
async fn a_respelling_takes_another_route_but_pays_the_same_limit() {
    let routes = "{path_regex: '^/login$', case_sensitive: true, upstream: app, limits: l}, \
                  {path_regex: '^/api/', case_sensitive: true, upstream: app, limits: l}, \
                  {path: /Admin, case_sensitive: true, upstream: app, limits: l}, \
                  {path_regex: '^/free/', case_sensitive: true, upstream: app}, \
                  {path_regex: '^/[b-z]', case_sensitive: true, respond: {status: 202}, limits: other}, \
                  {respond: {status: 202}}";
    let site = Site::start(&config("l: {rate: 2/day}, other: {rate: 5/day}", routes)).await;
    assert_eq!([site.get("/LOGIN").await.status, site.get("/login").await.status], [202, 200]);
    for path in ["/login", "/LOGIN", "/login/", "/login;x", "/API/", "/api\\x", "/admin"] {
        assert_eq!(site.get(path).await.status, 429, "{path}");
    }
    assert_eq!(site.get("/logins").await.status, 202);
    assert_eq!(site.statuses(6, "/free/").await, [200; 6]);
}

#[tokio::test]
async fn a_rewrite_keeps_what_its_groups_hold_and_stays_under_its_path() {
    let routes = "{path_regex: '^/old/(.*)', rewrite: /new/$1, upstream: app}, \
                  {path_regex: '^/u/(?<id>[^/]+)$', rewrite: '/user?id=$id', upstream: app}, \
                  {path_regex: '^/img(.*)', case_sensitive: true, rewrite: '/static/$1?', upstream: app}, \
                  {path_regex: '^/moved/(.*)', rewrite: /$1, respond: {status: 301, headers: {location: '{rewritten}'}}}";
    let site = Site::start(&config("", routes)).await;
    for (sent, forwarded) in [
        ("/OLD//Ab/?x=1", "/new/Ab/?x=1"),
        ("/old/a%3Fb%20%FF%0A%252e%3B", "/new/a%3Fb%20%FF%0A%252e%3B"),
        ("/u/a&admin=1/?x", "/user?id=a%26admin%3D1&x"),
        ("/imgA;b?x", "/static/A;b"),
    ] {
        assert_eq!(site.get(sent).await.json()["target"], forwarded);
    }
    for escape in ["/img../secret", "/img..;/secret", "/img%2e%2e/secret"] {
        assert_eq!(site.get(escape).await.status, 400, "{escape}");
    }
    assert_eq!(site.get("/moved/A?b").await.header("location"), Some("/A?b"));
}

#[tokio::test]
async fn a_redirect_gets_back_what_the_route_changed() {
    let routes = format!(
        "{{path: /api, strip_prefix: true, upstream: '{UPSTREAM}/v2', \
           rewrite_location: {{'http://inner.test/': 'https://{{host}}/x/'}}, \
           response_headers: {{add_on_success: {{x-a: b}}}}}}"
    );
    let site = Site::start(&config("", &routes)).await;
    let url = &site.echo.url;
    for (name, inner, outer) in [
        ("location", format!("{url}/v2/login"), "http://a.test/api/login"),
        ("location", format!("{url}/other"), "http://a.test/other"),
        ("location", "/v2/relative".into(), "/v2/relative"),
        ("location", "http://inner.test/a".into(), "https://a.test/x/a"),
        ("refresh", "1;URL=http://inner.test/a".into(), "1;URL=https://a.test/x/a"),
    ] {
        let reply =
            site.get(&format!("/api/a?status=302&header={name}:{inner}")).header("host", "a.test").await;
        assert_eq!((reply.header(name), reply.header("x-a")), (Some(outer), Some("b")));
    }
    assert_eq!(site.get("/api?status=502").await.header("x-a"), None);
}

#[tokio::test]
async fn a_respelling_pays_the_larger_cost_once() {
    let routes = "{upstream: app, limits: l}, {path: /export, case_sensitive: true, upstream: app, limits: l, cost: 50}";
    let site = Site::start(&config("l: {rate: 100/day}", routes)).await;
    assert_eq!(site.get("/EXPORT").await.header("x-ratelimit-remaining"), Some("50"));
}
