//! The most specific route wins, whatever the order in the file.

use http::Request;
use tidegate::admission::Head;

use super::{Site, config, rulebook};

const ROUTES: [&str; 11] = [
    "name: rest",
    "name: api, path: /api",
    "name: reads, path: /api, methods: GET",
    "name: index, path: /api, exact: true, methods: POST",
    "name: posts, path: /api/*/posts",
    "name: me, path: /api/me",
    "name: my-posts, path: /api/me/posts",
    "name: images, path_regex: '\\.png$'",
    "name: tenants, host: '*.a.test', path: /t",
    "name: europe, host: '*.eu.a.test', path: /t",
    "name: www, host: www.a.test, path: /t/w",
];

#[test]
fn the_most_specific_route_wins_in_any_order() {
    let mut routes = ROUTES.map(|route| format!("{{{route}, upstream: app}}"));
    for _ in 0..2 {
        routes.reverse();
        let rulebook = rulebook(&config("", &routes.join(",")));
        for (method, url, expected) in [
            ("GET", "/apix", "rest"),
            ("PUT", "/api", "api"),
            ("HEAD", "/api/x", "reads"),
            ("get", "/api/x", "reads"),
            ("POST", "/API/", "index"),
            ("POST", "/api/x", "api"),
            ("GET", "/api/7/posts/1", "posts"),
            ("GET", "/api/me/x", "me"),
            ("GET", "/api;v=2//me%2Fposts", "my-posts"),
            ("GET", "/api/me/posts/a.PNG", "images"),
            ("GET", "http://x.y.A.test.:80/t/a.png", "tenants"),
            ("GET", "http://x.eu.a.test/t", "europe"),
            ("GET", "http://www.a.test/t/w", "www"),
            ("GET", "http://www.a.test/t", "tenants"),
            ("GET", "http://www.a.test/api/me", "me"),
            ("GET", "http://a.test/t", "rest"),
        ] {
            let request = Request::builder().method(method).uri(url).body(()).unwrap();
            let head = Head::of(&request, [192, 0, 2, 1].into());
            let route = rulebook.route(&mut rulebook.attributes(&head, None)).unwrap().route;
            assert_eq!(rulebook.config().routes[route].name, expected, "{method} {url}");
        }
    }
}

#[tokio::test]
async fn the_upstream_gets_the_target_as_sent_but_for_dot_segments() {
    let site = Site::start(&config("", "{path: /a, upstream: app}")).await;
    for (sent, received) in
        [("//A;x/b%2Fc/?q=%2e&/../", "//A;x/b%2Fc/?q=%2e&/../"), ("/x/%2e./a/B?", "/a/B?")]
    {
        assert_eq!(site.get(sent).await.json()["target"], received);
    }
    assert_eq!(site.get("/a/..;/b").await.status, 400);
    assert_eq!(site.get("/a/../b").await.status, 404);
    assert_eq!(site.echo.seen().len(), 2);
}

#[tokio::test]
async fn a_route_edits_the_path_and_both_sets_of_headers() {
    let route = "{path: /v1/*, upstream: app, strip_prefix: true, \
                 request_headers: {set: {x-a: new, host: inner}, remove: x-b}, \
                 response_headers: {set: {x-c: new}, remove: x-d}}";
    let site = Site::start(&config("", route)).await;
    let query = "?header=x-c:old&header=x-d:old";
    let reply = site.get(&format!("/V1/t/Users{query}")).header("x-a", "old").header("x-b", "old").await;
    let seen = reply.json();
    assert_eq!(seen["target"], format!("/Users{query}"));
    assert_eq!([&seen["headers"]["x-a"][0], &seen["headers"]["host"][0]], ["new", "inner"]);
    assert!(seen["headers"]["x-b"].is_null());
    assert_eq!((reply.header("x-c"), reply.header("x-d")), (Some("new"), None));
}

#[tokio::test]
async fn a_body_declared_too_large_is_refused_before_it_costs_anything() {
    let site = Site::start(&config("l: {rate: 1/day}", "{upstream: app, limits: l, max_body: 1KiB}")).await;
    assert_eq!(site.request("POST", "/").body(vec![0; 1025]).await.status, 413);
    assert_eq!(site.request("POST", "/").body(vec![0; 1024]).await.status, 200);
}

#[tokio::test]
async fn a_path_made_up_to_try_many_patterns_is_refused_and_takes_no_other_route() {
    let routes =
        (0..200).map(|n| format!("{{path_regex: '/shop-{n}/.*[.]png$', respond: {{status: 403}}}},"));
    let routes = String::from_iter(routes) + "{path: /, respond: {status: 204}}";
    let site = Site::start(&config("", &routes)).await;
    for (shops, file, status) in [(100, "a.png", 403), (100, "a.txt", 204), (101, "a.png", 400)] {
        let path = String::from_iter((0..shops).map(|n| format!("/shop-{n}"))) + "/" + file;
        assert_eq!(site.get(&path).await.status, status, "{shops} {file}");
    }
}
