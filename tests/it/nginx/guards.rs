//! The import opens nothing that nginx guarded, and drops no limit.

use http::Method;
use tidegate::config::{Attribute, Config, Target};
use tidegate::route::Router;

use super::translation::{import, import_files};
use crate::config::folder_with;

const OPEN: u16 = 200;
const CLOSED: u16 = 501;

/// The status that the route for `path` answers with, or `OPEN` if it forwards.
fn status(config: &Config, host: &str, path: &str) -> u16 {
    let route = Router::new(&config.routes).unwrap().find(&Method::GET, host, path.as_bytes()).unwrap();
    route.map_or(404, |route| match &config.routes[route].target {
        Target::Respond(respond) => respond.status.as_u16(),
        Target::Quota(_) => unreachable!("nginx has no such thing"),
        _ => OPEN,
    })
}

/// `directives` are on line 2, in `/a/`, beside an open `/`.
fn in_location(before: &str, directives: &str) -> (Config, String) {
    import(&format!(
        "{before} server {{ location / {{ proxy_pass http://app; }} location /a/ {{\n{directives}\nproxy_pass http://app; }} }}"
    ))
}

#[test]
fn what_cannot_be_carried_over_closes_its_route_and_is_named() {
    let zones = "limit_req_zone $jwt_sub zone=jwt:1m rate=1r/s; limit_conn_zone $http_via zone=via:1m;
        limit_req_zone $args zone=args:1m rate=1r/s; upstream capped { server a:1 max_conns=5; }"
        .replace('\n', "");
    for directives in [
        "deny a.test;",
        "auth_basic SECRET; deny all; satisfy any;",
        "auth_basic SECRET;",
        "auth_request /SECRET;",
        "auth_jwt SECRET;",
        "secure_link_secret SECRET;",
        "valid_referers SECRET;",
        "a_module_of_tomorrow on;",
        "if (-f SECRET) { return 403; }",
        "if ($time_local ~ SECRET) { return 403; }",
        "if ($http_x_forwarded_for ~ SECRET) { return 403; }",
        "if ($arg_a ~ %SECRET) { return 403; }",
        "if ($http_a = $http_SECRET) { return 403; }",
        "if ($args ~ <SECRET) { return 403; }",
        "set $limit_rate 1k;",
        "rewrite ^ /SECRET/$arg_a break;",
        "return 200 '{ip} SECRET';",
        "try_files $uri =404;",
        "access_by_lua_block { local t = {'}', [[}]]} -- it's }\n --[==[ } ]==] }",
        "rewrite_by_lua_file SECRET.lua;",
        "include absent.conf;",
        "include absent/*.conf;",
        "set_real_ip_from 10.0.0.1;",
        "limit_rate $arg_SECRET;",
        "limit_req zone=absent;",
        "limit_req zone=jwt;",
        "limit_req zone=args;",
        "limit_conn via 1;",
        "client_max_body_size big;",
        "proxy_set_header X-User \"SECRET $remote_user\";",
        "proxy_set_header X-User $http_via;",
        "proxy_pass_request_headers off;",
        "add_header Content-Security-Policy $SECRET;",
        "more_clear_headers SECRET;",
        "proxy_pass http://app$arg_SECRET;",
        "proxy_pass http://$SECRET;",
        "proxy_pass http://capped;",
    ] {
        let (config, notes) = in_location(&zones, directives);
        assert_eq!(["/a/b", "/b"].map(|path| status(&config, "", path)), [CLOSED, OPEN], "{directives}");
        let start = format!("nginx.conf:2: {}: ", directives.split(' ').next().unwrap());
        let is_named = notes.lines().any(|note| note.starts_with(&start) && note.ends_with("answer 501"));
        assert!(is_named && !notes.contains("SECRET"), "{directives}\n{notes}");
    }
}

#[test]
fn what_guards_nothing_closes_nothing() {
    for directives in [
        "gzip on; expires 1h; error_page 502 /502.html; proxy_cache_valid 1m; limit_rate 0;",
        "allow all; deny all;",
        "auth_basic off; auth_request off; satisfy any;",
        "set $a 1; if ($b) { set $a 2; access_log off; }",
        "include fastcgi_params; include *.none;",
        "proxy_set_header X-Real-IP $remote_addr; proxy_set_header X-A $http_x_a;",
        "proxy_set_header Upgrade $http_upgrade; proxy_set_header X-Forwarded-Port $server_port;",
        "add_header X-Cache $upstream_cache_status; add_header Access-Control-Allow-Origin $http_origin;",
    ] {
        assert_eq!(status(&in_location("", directives).0, "", "/a/b"), OPEN, "{directives}");
    }
}

#[test]
fn a_guard_applies_where_nginx_would_inherit_it() {
    // The statuses are for /a/, the location nested in it, and a location that lifts every guard.
    for (http, server, location, expected) in [
        ("auth_basic a;", "", "", [CLOSED, CLOSED, OPEN]),
        ("deny all;", "", "", [403, 403, OPEN]),
        ("auth_basic a;", "deny all;", "satisfy any; allow all;", [OPEN; 3]),
        ("", "auth_request /x;", "allow all;", [CLOSED, CLOSED, OPEN]),
        ("", "", "deny all;", [403, 403, OPEN]),
        ("", "", "internal;", [404, 404, OPEN]),
        ("", "", "access_by_lua_file a.lua;", [CLOSED, CLOSED, OPEN]),
        ("", "", "if ($a) { return 403; }", [CLOSED, OPEN, OPEN]),
        ("", "if ($a) { return 403; }", "return 200 a;", [CLOSED; 3]),
        ("", "ssl_verify_client on;", "", [CLOSED; 3]),
    ] {
        let (config, _) = import(&format!(
            "{http} server {{ allow all; location / {{ return 204; }} }} server {{ server_name a.test; {server}
                location /a/ {{ {location} proxy_pass http://app; location /a/b/ {{ proxy_pass http://app; }} }}
                location /c/ {{ allow all; auth_basic off; auth_request off; proxy_pass http://app; }} }}"
        ));
        let statuses = ["/a/x", "/a/b/x", "/c/x"].map(|path| status(&config, "a.test", path));
        assert_eq!(statuses, expected, "{http} {server} {location}");
    }
}

#[test]
fn a_location_that_no_route_can_match_exactly_closes_more_and_not_less() {
    for (locations, closed, open) in [
        (r"location ~ /\.(?!well-known)\w { deny all; }", "/a/.git", "/a/git"),
        (r"location ~ ^/a/(.)\1 { deny all; }", "/a/bb", "/b"),
        (r"location /a/ { rewrite ^/a/(.*) /c/$1 last; } location ~ \.php$ { deny all; }", "/a/b", "/b"),
    ] {
        let (config, notes) =
            import(&format!("server {{ location / {{ proxy_pass http://app; }} {locations} }}"));
        assert_eq!([closed, open].map(|path| status(&config, "", path)), [CLOSED, OPEN], "{locations}");
        assert!(notes.contains("location: ") && notes.contains("answer 501"), "{notes}");
    }
}

#[test]
fn requests_for_a_name_that_is_lost_do_not_fall_to_the_default_server() {
    let (config, _) = import(
        r"server { server_name a.test; location / { proxy_pass http://app; } }
          server { server_name ~^admin(?=\.); return 403; }",
    );
    assert_eq!(["a.test", "admin.a.test"].map(|host| status(&config, host, "/")), [OPEN, CLOSED]);

    let (config, _) = import(
        "server { return 301 https://$hostname; } server { server_name a.test; location / { proxy_pass http://app; } }",
    );
    assert_eq!(["a.test", "b.test"].map(|host| status(&config, host, "/")), [OPEN, CLOSED]);
}

#[test]
fn a_server_is_not_served_on_an_address_that_it_did_not_have() {
    let (config, _) = import(
        "server { listen 127.0.0.2:8081; listen 127.0.0.1:8081; location / { proxy_pass http://app; } }
         server { listen 127.0.0.1:8081; server_name admin; location / { proxy_pass http://admin; } }",
    );
    assert_eq!(
        Vec::from_iter(config.listen.iter().map(|listener| listener.address.to_string())),
        ["127.0.0.1:8081"]
    );
}

#[test]
fn what_no_route_can_make_safe_stops_the_import_at_its_line() {
    let open = "location / { proxy_pass http://app; }";
    for (text, words) in [
        (
            format!("server {{ listen 127.0.0.2:81; {open} }}\nserver {{ listen 127.0.0.1:81; {open} }}"),
            ":2: listen: ",
        ),
        (
            format!("server {{ listen 80; {open} }}\nserver {{ listen 192.0.2.1:80; return 403; }}"),
            ":2: listen: ",
        ),
        (
            format!("server {{ set_real_ip_from 10.0.0.1; {open} }}\nserver {{ server_name a; {open} }}"),
            ":2: server: ",
        ),
        (
            format!("\nset_real_ip_from 0.0.0.0/0; real_ip_header X-Forwarded-For; server {{ {open} }}"),
            ":2: set_real_ip_from: ",
        ),
        (
            format!("server {{\nlisten 443; ssl on; {open} }}"),
            ":2: listen: not carried over: it has no ssl_certificate",
        ),
        (format!("\nmodsecurity on; server {{ {open} }}"), ":2: modsecurity: "),
        (
            format!(
                "\nserver {{ {} {open} }}",
                String::from_iter((0..16).map(|n| format!("if ($http_h{n}) {{ set $a {n}; }}")))
            ),
            ":2: server: its conditions",
        ),
    ] {
        let message = import_files(&[("nginx.conf", &text)]).unwrap_err().to_string();
        assert!(message.contains(words), "{text}\n{message}");
    }
}

#[test]
fn files_go_to_their_server_behind_the_same_guards() {
    let conf = "limit_req_zone $remote_addr zone=z:1m rate=1r/s; server { root /srv; limit_req zone=z;
        location /app/ { try_files $uri /app/index.html; }
        location /strict/ { try_files $uri =404; }
        location /leak/ { try_files $uri /staff/index.html; }
        location /named/ { try_files $uri @app; }
        location /staff/ { deny all; }
        location /php/ { fastcgi_pass a:1; } }";
    let folder = folder_with(&[("nginx.conf", conf)]);
    let import = |url| tidegate::import::nginx::import(&folder.path().join("nginx.conf"), Some(url));
    let config =
        Config::parse(&import("http://files:81").unwrap().yaml, "proxy.yaml".as_ref()).unwrap().config;
    let paths = ["/a", "/app/a", "/strict/a", "/leak/a", "/named/a", "/staff/a", "/php/a"];
    assert_eq!(paths.map(|path| status(&config, "", path)), [OPEN, OPEN, OPEN, CLOSED, CLOSED, 403, CLOSED]);
    assert_eq!(config.routes.iter().filter(|route| route.limits.len() == 1).count(), 3);
    assert!(import("/srv").err().unwrap().to_string().starts_with("--files: "));
}

#[test]
fn ssl_on_makes_a_tls_listener() {
    let identity = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
    let conf = "server { listen 443; ssl on; ssl_certificate a.pem; ssl_certificate_key a.key; return 204; }";
    let files = [
        ("nginx.conf", conf),
        ("a.pem", &identity.cert.pem()),
        ("a.key", &identity.signing_key.serialize_pem()),
    ];
    assert_eq!(import_files(&files).unwrap().0.listen[0].tls.len(), 1);
}

#[test]
fn a_zone_on_a_forwarding_header_counts_by_address() {
    for variable in
        ["$http_x_forwarded_for", "$http_x_real_ip", "$proxy_add_x_forwarded_for", "$http_cf_connecting_ip"]
    {
        let before = format!(
            "set_real_ip_from 10.0.0.1; real_ip_header CF-Connecting-IP; limit_req_zone {variable} zone=z:1m rate=1r/s;"
        );
        assert_eq!(in_location(&before, "limit_req zone=z;").0.limits[0].key, [Attribute::Ip], "{variable}");
    }
}

#[test]
fn behind_a_balancer_an_overwritten_forwarding_header_is_not_left_to_the_client() {
    let trust = "set_real_ip_from 10.0.0.1;";
    for (header, template) in [
        ("X-Forwarded-For $remote_addr", "{ip}"),
        ("X-Forwarded-Host $host", "{host}"),
        ("X-Forwarded-Proto $scheme", "http"),
    ] {
        let (config, _) =
            in_location(trust, &format!("proxy_set_header {header}; proxy_set_header Host $http_host;"));
        let set = &config.routes[1].request_headers.set;
        assert_eq!(set[0].1.to_string(), template, "{header}");
    }
}

#[test]
fn headers_that_nginx_hid_stay_hidden() {
    for (directives, hidden) in [
        ("proxy_hide_header X-A; proxy_pass http://app;", "x-a"),
        ("grpc_hide_header X-A; grpc_pass app:1;", "x-a"),
        ("server_tokens off; proxy_pass http://app;", "server"),
    ] {
        let (config, _) = import(&format!("server {{ location / {{ {directives} }} }}"));
        assert_eq!(config.routes[0].response_headers.remove, [hidden], "{directives}");
    }
}

#[test]
fn limit_rate_becomes_a_limit_on_bytes() {
    let folder = folder_with(&[(
        "nginx.conf",
        "server { limit_rate 50k; limit_rate_after 1m; location / { proxy_pass http://app; } }",
    )]);
    let yaml = tidegate::import::nginx::import(&folder.path().join("nginx.conf"), None).unwrap().yaml;
    for line in ["measure: bytes", "rate: 50KiB/s", "burst: 1MiB", "- limit_rate"] {
        assert!(yaml.contains(line), "{yaml}");
    }
}
