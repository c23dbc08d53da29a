//! The same requests to a real nginx and to Tidegate on the import of its configuration.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::{Child, Command};

use crate::config::{folder_with, outcome, tidegate};
use crate::support::{Call, Echo, Proxy, Reply, eventually};

const SITE: &str = include_str!("site.conf");
const MAIN: &str = "daemon off; master_process off; pid nginx.pid; error_log stderr emerg; events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    include sites/*.conf;
}";

struct Pair {
    /// nginx's, then Tidegate's.
    addresses: [SocketAddr; 2],
    upstream: Echo,
    _running: (Child, Proxy, TempDir),
}

impl Pair {
    async fn start(site: &str) -> Self {
        // Bound but not listening, this keeps the port from others until nginx has it.
        let reserved = TcpSocket::new_v4().unwrap();
        reserved.set_reuseaddr(true).unwrap();
        reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = reserved.local_addr().unwrap();

        let upstream = Echo::start().await;
        let site = site
            .replace("ADDRESS", &address.to_string())
            .replace("UPSTREAM", upstream.url.trim_start_matches("http://"));
        let folder = folder_with(&[("nginx.conf", MAIN), ("sites/site.conf", &site)]);
        let program = if Path::new("/usr/sbin/nginx").exists() { "/usr/sbin/nginx" } else { "nginx" };
        let mut command = Command::new(program);
        command.arg("-p").arg(folder.path()).args(["-e", "stderr", "-c", "nginx.conf"]).kill_on_drop(true);
        let nginx = command.spawn().expect("nginx must be installed");
        eventually("nginx listens", async || TcpStream::connect(address).await.is_ok()).await;

        let (code, yaml, notes) = outcome(&mut tidegate(folder.path(), &["import-nginx", "nginx.conf"]));
        assert_eq!(code, 0, "{notes}");
        let proxy = Proxy::start(&yaml.replace(&format!("{address}\n"), "127.0.0.1:0\n")).await;
        Self { addresses: [address, proxy.address], upstream, _running: (nginx, proxy, folder) }
    }

    /// Sends one request to each, and returns their common status.
    async fn status(&self, target: &str, (name, value): (&str, &str)) -> u16 {
        let mut seen = Vec::new();
        for address in self.addresses {
            seen.push(essentials(&Call::new(address, "GET", target).header(name, value).await));
        }
        assert_eq!(seen[0], seen[1], "{target} with {name}: {value}");
        seen[0].0
    }
}

/// The status, and what the upstream was sent or else what the client was told.
fn essentials(reply: &Reply) -> (u16, String) {
    let detail = match reply.status {
        200 if reply.text().starts_with('{') => {
            let seen = reply.json();
            let [host, tier, api] = ["host", "x-tier", "x-api"].map(|name| &seen["headers"][name]);
            // nginx's $host has no port, and the two listen on different ones.
            format!("{} {:?} {tier} {api}", seen["target"], host[0].as_str().unwrap().split(':').next())
        }
        200 => reply.text().into(),
        _ => reply.header("location").unwrap_or_default().into(),
    };
    (reply.status, detail)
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
async fn both_queue_a_burst() {
    let pair = Pair::start(SITE).await;
    for address in pair.addresses {
        let started = Instant::now();
        let replies = join_all((0..4).map(|_| Call::new(address, "GET", "/queue/a").into_future())).await;
        assert!(replies.iter().all(|reply| reply.status == 200));
        assert!(started.elapsed() > Duration::from_millis(280), "four turns at 10/s take 300 ms");
    }
}

#[tokio::test]
async fn both_cap_requests_in_flight() {
    let pair = Pair::start(SITE).await;
    let held =
        pair.addresses.map(|address| tokio::spawn(Call::new(address, "GET", "/slow/a?hold").into_future()));
    pair.upstream.await_requests(2).await;
    assert_eq!(pair.status("/slow/a", ("x-other", "a")).await, 503);
    pair.upstream.release();
    assert!(join_all(held).await.into_iter().all(|reply| reply.unwrap().status == 200));
}
