//! The logs of other servers, bare and as runtimes wrap them.

use std::fs;

use serde_json::json;
use tokio::net::TcpStream;
use tokio::process::Command;

use super::{config, line, run};
use crate::config::folder_with;
use crate::support::{Call, closed_port, eventually};

/// Laid out as each one's documentation says. All are one request.
const LINES: [&str; 9] = [
    r#"a.test 203.0.113.7 - - [02/Jan/2026:10:00:00 +0000] "GET /a?k=1 HTTP/1.1" 401 5 "-" "curl/8""#,
    r#"https 2026-01-02T10:07:00.186641Z app/shop/50dc6c 203.0.113.7:2817 10.0.0.1:80 0.000 0.001 0.000 401 200 34 366 "GET https://a.test:443/a?k=1 HTTP/1.1" "curl/8" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2 arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/shop/73e2 "Root=1-5833-36d2" "a.test" "-" 0 2026-01-02T10:00:00.000000Z "forward" "-" "-" "10.0.0.1:80" "200" "-" "-""#,
    r#"[2026-01-02T10:00:00.000Z] "GET /a?k=1 HTTP/2" 401 - 154 0 226 100 "203.0.113.7" "curl/8" "cc21" "a.test" "10.0.2.1:80""#,
    r#"[2026-01-02T10:00:00.000Z] "GET /a?k=1 HTTP/1.1" 401 - via_upstream - "-" 0 135 4 4 "-" "curl/8" "cc21" "a.test" "10.0.2.1:80" outbound|80||shop 10.0.1.2:3765 10.0.1.2:80 203.0.113.7:4665 - default"#,
    r#"{"start_time":"2026-01-02T10:00:00.000Z","method":"GET","path":"/a?k=1","authority":"a.test","response_code":401,"user_agent":"curl/8","x_forwarded_for":null,"downstream_remote_address":"203.0.113.7:4665"}"#,
    r#"{"start_time":"2026-01-02T10:00:00.000Z","method":"GET","x-envoy-origin-path":"/a?k=1",":authority":"a.test","response_code":"401","user-agent":"curl/8","downstream_remote_address":"203.0.113.7:4665"}"#,
    r#"{"ts":1767348000.0,"request":{"remote_ip":"10.0.0.1","client_ip":"203.0.113.7","method":"GET","host":"a.test","uri":"/a?k=1","headers":{"User-Agent":["curl/8"],"Cookie":["REDACTED"]}},"status":401}"#,
    r#"{"time_local":"02/Jan/2026:11:00:00 +0100","remote_addr":"203.0.113.7","request":"GET /a?k=1 HTTP/1.1","uri":"/a","status":"401","host":"a.test","http_user_agent":"curl/8"}"#,
    r#"{"msec":"1767348000.000","remote_addr":"203.0.113.7","request_method":"GET","request_uri":"/\x61?k=1","status":401,"http_host":"a.test","user_agent":"curl/8"}"#,
];

#[test]
fn every_format_gives_the_same_request() {
    let key = "[ip, method, host, path, 'query:k', 'header:user-agent']";
    let yaml = config(&format!(
        "l: {{rate: 1/s, key: {key}, count_status: 401}}, c: {{rate: 1/s, key: 'cookie:a'}}"
    ));
    for line in LINES {
        let report = run(&yaml, &[format!("{line}\n{}\n", LINES[0])]);
        assert_eq!((report.requests, report.refused, report.limits[1].not_evaluated), (2, 1, 2), "{line}");
    }
}

#[test]
fn a_port_is_not_taken_for_the_end_of_an_ipv6_address() {
    let haproxy = r#"2001:db8::1:443 [02/Jan/2026:00:00:00.655] web~ app/s1 10/0/30/69/109 -1 2750 - - CD-- 1/1/1/1/0 0/0 {a b|c} "GET /a#22 HTTP/1.1" 0/0/0/0/0 a.test/TLSv1.3/X"#;
    let log = format!("{haproxy}\n{}", line("2001:db8::1", 0, "/a%22", 200));
    let report = run(&(config("l: {rate: 1/s, key: [ip, path]}") + "\nipv6_prefix: 128"), &[log]);
    assert_eq!((report.requests, report.refused), (2, 1));
}

#[test]
fn any_format_is_read_in_any_wrapping() {
    let time = "2026-01-02T10:00:09.123456789Z";
    let docker = |log: &str, stream| {
        format!("{{\"log\":{},\"stream\":\"{stream}\",\"time\":\"{time}\"}}\n", json!(log))
    };
    for line in LINES {
        let (start, end) = line.split_at(40);
        for wrapped in [
            docker(&format!("{line}\r\n"), "stdout"),
            docker(start, "stdout") + &docker("\n", "stderr") + &docker(&format!("{end}\n"), "stdout"),
            format!("{time} stdout F {line}\n"),
            format!("{time} stdout P {start}\n{time} stderr F \n{time} stdout F {end}\n"),
            format!("web-1  | {line}\n"),
            format!("\x1b[36mweb_1  |\x1b[0m {time} {line}\n"),
            format!("[pod/web-7d9/nginx] {time} {line}\n"),
            format!("Jan  2 10:00:09 edge1 nginx: {line}\n"),
            format!("{time} edge1 proxy[12]: {line}\n"),
        ] {
            let report = run(&config("l: {rate: 1/s, key: [ip, host, path]}"), &[wrapped.clone() + LINES[0]]);
            assert_eq!((report.requests, report.refused, report.skipped_lines), (2, 1, 0), "{wrapped}");
        }
    }
}

#[tokio::test]
async fn what_the_real_servers_write_is_read() {
    let nginx = r#"daemon off; master_process off; pid pid; events {} http {
        client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
        log_format json escape=json '{"time":"$time_iso8601","remote_addr":"$remote_addr","request":"$request",'
            '"status":$status,"http_x_key":"$http_x_key"}';
        server { listen 127.0.0.1:PORT; access_log log json; return 204; } }"#;
    let caddy =
        "{\nadmin off\n}\nhttp://:PORT {\nbind 127.0.0.1\nlog {\noutput file log\n}\nrespond 204\n}\n";
    let haproxy = "global\nlog stdout local0\nfrontend web\nmode http\nlog global\noption httplog
        timeout client 1m\nbind 127.0.0.1:PORT\nhttp-request return status 204\n";
    for (command, conf, refused_by_header) in [
        ("nginx -p . -e stderr -c conf", nginx, 2),
        ("caddy run --adapter caddyfile --config conf", caddy, 2),
        ("haproxy -db -f conf", haproxy, 0),
    ] {
        let (address, reserved) = closed_port();
        reserved.set_reuseaddr(true).unwrap();
        let folder = folder_with(&[("conf", &conf.replace("PORT", &address.port().to_string()))]);
        let log = folder.path().join("log");
        let mut words = command.split(' ');
        let _server = Command::new(words.next().unwrap())
            .args(words)
            .current_dir(&folder)
            .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()))
            .envs(["XDG_DATA_HOME", "XDG_CONFIG_HOME"].map(|name| (name, folder.path())))
            .stdout(fs::File::create(&log).unwrap())
            .stderr(std::process::Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("the server must be installed");
        eventually(command, async || TcpStream::connect(address).await.is_ok()).await;
        for from in ["127.0.0.2", "127.0.0.2", "127.0.0.3"] {
            Call::new(address, "GET", "/a?k=1").header("x-key", "a").from(from).await;
        }
        let text = || fs::read_to_string(&log).unwrap();
        eventually("it logs", async || text().matches("/a?k=1").count() == 3 && text().ends_with('\n')).await;

        let limits = "a: {rate: 1/h, key: [ip, 'query:k'], count_status: 204}, b: {rate: 1/h, key: 'header:x-key', shadow: true}";
        let report = run(&config(limits), &[text()]);
        let refused = [0, 1].map(|limit| report.limits[limit].refused);
        assert_eq!((report.requests, refused), (3, [1, refused_by_header]), "{}", text());
    }
}
