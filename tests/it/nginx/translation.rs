//! What the import writes, and what it says that it lost.

use std::path::Path;

use proptest::prelude::*;
use tidegate::config::{Config, OnMissingKey, Protocol};

use crate::config::properties::seeded;
use crate::config::{folder_with, outcome, tidegate};

const ZONES: &str =
    "limit_req_zone $remote_addr zone=a:1m rate=2r/s; limit_req_zone $remote_addr zone=b:1m rate=9r/s;";

pub fn import_files(files: &[(&str, &str)]) -> anyhow::Result<(Config, String)> {
    let folder = folder_with(files);
    let import = tidegate::import::nginx::import(&folder.path().join("nginx.conf"), None)?;
    let config = Config::parse(&import.yaml, Path::new("proxy.yaml")).unwrap().config;
    Ok((config, import.notes.join("\n").replace(&format!("{}/", folder.path().display()), "")))
}

pub fn import(text: &str) -> (Config, String) {
    import_files(&[("nginx.conf", text)]).unwrap()
}

/// `directives` are on line 2.
fn in_location(directives: &str) -> (Config, String) {
    import(&format!("{ZONES} server {{ location / {{\n{directives}\nproxy_pass http://app; }} }}"))
}

#[test]
fn a_plain_file_is_carried_over_whole_and_readably() {
    let conf = "\u{feff}worker_processes auto;\r\nevents {}\r\nhttp {\r\n  limit_req_zone $binary_remote_addr zone=ip:10m rate=10r/s; # a comment; {\r\n  server {
        listen 8080; limit_req zone=ip burst=20 nodelay; limit_req_status 429;
        location / { proxy_pass 'http://127.0.0.1:3000'; proxy_set_header Host $http_host; } } }";
    let folder = folder_with(&[("nginx.conf", conf)]);
    let expected = "# Imported from nginx. Add `redis: URL` to share these limits between replicas.

listen:
- 0.0.0.0:8080

ipv6_prefix: 128

limits:
  ip:
    key: ip
    rate: 10/s
    algorithm: token_bucket
    burst: 21

routes:
- path: /
  limits:
  - ip
  upstream: http://127.0.0.1:3000
  max_body: 1MiB
";
    assert_eq!(
        outcome(&mut tidegate(folder.path(), &["import-nginx", "nginx.conf"])),
        (0, expected.into(), String::new())
    );
}

#[test]
fn burst_and_delay_become_a_bucket_and_a_wait() {
    for (options, budget, wait) in [
        ("", "2/s token_bucket, burst 1", 0),
        ("burst=3", "2/s leaky_bucket, burst 1", 1500),
        ("burst=3 delay=2", "2/s leaky_bucket, burst 3", 500),
        ("burst=3 delay=9", "2/s token_bucket, burst 4", 0),
        ("burst=3 nodelay", "2/s token_bucket, burst 4", 0),
    ] {
        let limit = &in_location(&format!("limit_req zone=a {options};")).0.limits[0];
        assert_eq!((limit.budget.to_string().as_str(), limit.policy.max_wait.as_millis()), (budget, wait));
    }
}

#[test]
fn what_is_lost_is_named_with_its_line_and_without_its_arguments() {
    for (directives, note) in [
        ("error_page 404 /SECRET;", "error_page: not carried over"),
        ("add_header Connection close;", "add_header: not carried over"),
        ("limit_req zone=a burst=1; limit_req zone=b burst=1;", "limit_req: a route has one queue"),
        ("limit_req zone=a; limit_req_status 444;", "limit_req_status: not carried over"),
        ("location /files/ { root /srv; }", "location: not carried over: it has no upstream"),
    ] {
        let notes = in_location(directives).1;
        assert!(
            notes.contains(&format!("nginx.conf:2: {note}")) && !notes.contains("SECRET"),
            "{directives}\n{notes}"
        );
    }
}

#[test]
fn a_comment_may_be_in_any_encoding_and_lines_may_end_in_cr() {
    let import_bytes = |bytes: &[u8]| {
        let folder = folder_with(&[]);
        std::fs::write(folder.path().join("nginx.conf"), bytes).unwrap();
        tidegate::import::nginx::import(&folder.path().join("nginx.conf"), None).map(|import| import.yaml)
    };
    let clean = import_bytes(b"server {\nreturn 204;\n}\n").unwrap();
    assert_eq!(import_bytes(b"# caf\xe9\nserver {\nreturn 204;\n}\n").unwrap(), clean);
    assert_eq!(import_bytes(b"# a\rserver {\rreturn 204; # b\r}\r").unwrap(), clean);
    let error = import_bytes(b"server {\rlocation /caf\xe9 { deny all; } }").unwrap_err().to_string();
    assert!(error.contains("nginx.conf:2: this is not UTF-8"), "{error}");
}

#[test]
fn a_request_with_no_key_skips_a_limit_only_if_nginx_finds_the_key_empty() {
    for (key, on_missing_key) in [
        ("$http_x_key", OnMissingKey::Skip),
        ("${http_x_key}", OnMissingKey::Skip),
        ("$http_x_key$arg_user", OnMissingKey::Ip),
        ("api-$http_x_key", OnMissingKey::Ip),
        ("$http_x_key:$arg_user", OnMissingKey::Ip),
        ("$server_name$http_x_key", OnMissingKey::Ip),
    ] {
        let server = "server { server_name a; location / { limit_req zone=z; proxy_pass http://a; } }";
        let (config, notes) = import(&format!("limit_req_zone {key} zone=z:1m rate=1r/s; {server}"));
        assert_eq!(config.limits[0].on_missing_key, on_missing_key, "{key}");
        assert_eq!(
            notes.contains("counted by address"),
            on_missing_key == OnMissingKey::Ip,
            "{key}: {notes}"
        );
    }
}

#[test]
fn a_tls_site_keeps_its_certificate_and_the_port_that_redirects() {
    let identity = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
    let conf = "server { listen 80; server_name a.test; return 301 https://$host$request_uri; }
        upstream pool { server a:1 weight=2; server b; server c:1 down; }
        server { listen 443 ssl; listen [::]:443 ssl; server_name a.test; ssl_certificate a.pem; ssl_certificate_key a.key;
            location / { grpc_pass grpc://pool; proxy_read_timeout 5; client_max_body_size 2m; } }";
    let files = [
        ("nginx.conf", conf),
        ("a.pem", &identity.cert.pem()),
        ("a.key", &identity.signing_key.serialize_pem()),
    ];
    let folder = folder_with(&files);
    let import = tidegate::import::nginx::import(&folder.path().join("nginx.conf"), None).unwrap();
    let config = Config::parse(&import.yaml, Path::new("proxy.yaml")).unwrap().config;

    let listeners: Vec<_> =
        config.listen.iter().map(|listener| (listener.address.port(), listener.tls.len())).collect();
    assert_eq!(listeners, [(80, 0), (443, 1), (443, 1)]);
    let pool = &config.upstreams[0];
    assert_eq!((pool.servers.len(), pool.protocol, pool.timeout.as_secs()), (2, Protocol::Http2, 5));
    assert_eq!(config.routes[1].max_body, Some(2 << 20));
    assert_eq!(import.notes.len(), 1, "{:?}", import.notes);

    let notes = import_files(&files[..1]).unwrap_err().to_string();
    assert!(notes.contains("nginx.conf:3: listen: not carried over: cannot read"), "{notes}");
}

#[test]
fn a_file_that_nginx_would_refuse_is_an_error_with_its_line() {
    for (text, words) in [
        ("http {\n server {", "nginx.conf:2: the file ends inside a block"),
        ("http {\n listen 80 }", "nginx.conf:2: `listen` does not end with `;`"),
        ("\n}", "nginx.conf:2: expected a directive"),
        ("\na 'b;\n\n", "nginx.conf:2: this quote is never closed"),
        ("include nginx.conf; include nginx.conf;", "nest more than 64"),
        (&"a {".repeat(100_000), "nest more than 64"),
        ("events {}", "no `server` block"),
    ] {
        let message = import_files(&[("nginx.conf", text)]).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_gives_a_valid_import_or_a_syntax_error(at in 0..include_str!("site.conf").len(), cut in 0..9_usize, junk in "[ -~\né]{0,3}") {
        let site = include_str!("site.conf");
        let text = format!("{}{junk}{}", &site[..at], site.get(at + cut..).unwrap_or_default());
        if let Err(error) = import_files(&[("nginx.conf", &text.replace("ADDRESS0", "80"))]) {
            prop_assert!(error.to_string().contains("nginx.conf"), "{error:#}");
        }
    }
}
