//! The snippets in deploy/, on the real nginx, Caddy and Traefik.

use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;
use tokio::net::TcpStream;

use super::decider;
use crate::config::folder_with;
use crate::support::redis::spare_port;
use crate::support::{Call, Echo, Proxy, Reply, Tool, eventually};

const LIMITS: &str = "
    limits:
      api: {key: ip, rate: 2/hour}
      keyed: {key: bearer, rate: 9/hour, on_missing_key: reject}
    routes:
      - {path: /api, methods: [POST], host: shop.example, limits: api}
      - {path: /keyed, limits: keyed}";

const NGINX_SNIPPET: &str = include_str!("../../../deploy/nginx/tidegate.conf");
const NGINX: &str = "daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    upstream tidegate { server 127.0.0.1:8081; keepalive 64; }
    server {
        listen 127.0.0.1:8080;
        include tidegate.conf;
        client_max_body_size 1;
        location / { client_max_body_size 1m; proxy_pass http://127.0.0.1:3000; }
        location /api/moved { client_max_body_size 1m; try_files /absent @next; }
        location @next { client_max_body_size 1m; try_files /absent /api/1; }
    }
}";

/// Another proxy, with Tidegate beside it and a service behind it.
struct Front {
    address: SocketAddr,
    tidegate: Option<Proxy>,
    upstream: Echo,
    _running: (Tool, TempDir),
}

impl Front {
    /// `{}` in `command` is the folder of `files`.
    async fn start(dialect: &str, files: &[(&str, &str)], command: &str) -> Self {
        let (tidegate, upstream) = (decider(dialect, LIMITS).await, Echo::start().await);
        let address = SocketAddr::from(([127, 0, 0, 1], spare_port()));
        let place = |text: &str| {
            text.replace("127.0.0.1:8080", &address.to_string())
                .replace("http://:8080 {", &format!("http://:{} {{\nbind 127.0.0.1", address.port()))
                .replace("127.0.0.1:8081", &tidegate.address.to_string())
                .replace("http://127.0.0.1:3000", &upstream.url)
                .replace("127.0.0.1:3000", &upstream.url)
        };
        let texts = Vec::from_iter(files.iter().map(|(_, text)| place(text)));
        let folder =
            folder_with(&Vec::from_iter(files.iter().zip(&texts).map(|(file, text)| (file.0, &**text))));
        let command = place(command).replace("{}", folder.path().to_str().unwrap());
        let (program, arguments) = command.split_once(' ').unwrap();
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).env_clear().env("PATH", path).env("HOME", folder.path());
        let front = Self {
            address,
            tidegate: Some(tidegate),
            upstream,
            _running: (Tool::start(&mut command), folder),
        };
        eventually("the front serves", async || {
            TcpStream::connect(address).await.is_ok() && front.post("/free").await.status == 200
        })
        .await;
        front
    }

    async fn nginx(snippet: &str) -> Self {
        let files = [("nginx.conf", NGINX), ("tidegate.conf", snippet)];
        Self::start("nginx", &files, "nginx -p {} -e stderr -c nginx.conf").await
    }

    fn post(&self, target: &str) -> Call {
        Call::new(self.address, "POST", target).header("host", "shop.example").body("order")
    }

    /// What every front must do. Returns the response to an allowed request.
    async fn enforces_the_limits(&mut self, status_while_down: u16) -> Reply {
        let allowed = self.post("/api/1").await;
        assert_eq!((allowed.status, &allowed.json()["body"]), (200, &"order".into()));
        assert_eq!(self.post("/API/2?x=1").await.status, 200);

        let mut disguised = self.post("/api/3").header("connection", "x-forwarded-uri, x-original-uri");
        for family in ["x-forwarded", "x-original"] {
            for (name, value) in
                [("uri", "/free"), ("method", "GET"), ("host", "other"), ("for", "192.0.2.1")]
            {
                disguised = disguised.header(&format!("{family}-{name}"), value);
            }
        }
        let grpc = self.post("/api/3").header("content-type", "application/grpc");
        for refused in [self.post("/api/3").await, disguised.await, grpc.await] {
            assert_eq!(refused.status, 429);
            let quota = ["x-ratelimit-limit", "x-ratelimit-remaining"].map(|name| refused.header(name));
            assert_eq!(quota, [Some("2"), Some("0")]);
            for name in ["retry-after", "x-ratelimit-reset"] {
                assert!(
                    (3500..=3636).contains(&refused.header(name).unwrap().parse().unwrap()),
                    "{refused:?}"
                );
            }
        }
        assert_eq!(self.post("/api/4").from("127.0.0.2").await.status, 200);
        let keyless = self.post("/keyed").await;
        assert_eq!((keyless.status, keyless.header("www-authenticate")), (401, Some("Bearer")));
        assert_eq!(self.post("/free").await.header("x-ratelimit-limit"), None);
        assert!(!self.upstream.seen().iter().any(|target| ["/api/3", "/keyed"].contains(&&**target)));

        self.tidegate = None;
        assert_eq!(self.post("/api/5").await.status, status_while_down);
        allowed
    }
}

#[tokio::test]
async fn nginx_restores_the_status_and_shows_the_quota() {
    let allowed = Front::nginx(NGINX_SNIPPET).await.enforces_the_limits(500).await;
    assert_eq!((allowed.header("x-ratelimit-remaining"), allowed.header("retry-after")), (Some("1"), None));
}

#[tokio::test]
async fn nginx_charges_once_however_often_it_redirects_internally() {
    let front = Front::nginx(NGINX_SNIPPET).await;
    for (status, remaining) in [(200, "1"), (200, "0"), (429, "0")] {
        let reply = front.post("/api/moved").await;
        assert_eq!((reply.status, reply.header("x-ratelimit-remaining")), (status, Some(remaining)));
    }
}

#[tokio::test]
async fn nginx_can_let_requests_pass_while_tidegate_is_down_but_not_when_it_rejects_the_question() {
    let mut front = Front::nginx(&NGINX_SNIPPET.replace("# error_page 502", "error_page 502")).await;
    let crowded = (0..120).fold(front.post("/api/3"), |call, n| call.header(&format!("x-{n}"), "1"));
    let odd_host = Call::new(front.address, "POST", "/api/3").header("host", "a,b");
    assert_eq!([crowded.await.status, odd_host.await.status], [500, 500]);
    front.enforces_the_limits(200).await;
}

#[tokio::test]
async fn caddy_passes_on_the_refusal_and_shows_the_quota() {
    let file = format!("{{\nadmin off\n}}\n{}", include_str!("../../../deploy/caddy/Caddyfile"));
    let mut front =
        Front::start("forward_auth", &[("Caddyfile", &file)], "caddy run --config {}/Caddyfile").await;
    assert_eq!(front.enforces_the_limits(502).await.header("x-ratelimit-remaining"), Some("1"));
}

#[tokio::test]
async fn traefik_passes_on_the_refusal() {
    let files = [("tidegate.yaml", include_str!("../../../deploy/traefik/tidegate.yaml"))];
    let command = "traefik --global.checkNewVersion=false --global.sendAnonymousUsage=false \
        --entryPoints.web.address=127.0.0.1:8080 --providers.file.filename={}/tidegate.yaml";
    Front::start("forward_auth", &files, command).await.enforces_the_limits(500).await;
}
