//! A real nginx, and Tidegate on the import of its configuration, in front of one upstream.

use std::net::SocketAddr;
use std::path::Path;

use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream, UnixListener};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use crate::config::{folder_with, outcome, tidegate};
use crate::support::{Call, Echo, Proxy, eventually};

const MAIN: &str = "daemon off; master_process off; pid nginx.pid; error_log stderr emerg; events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    include site.conf;
}";
/// The two share their ports, which routes and headers may name, and differ in their address.
const HOSTS: [[u8; 4]; 2] = [[127, 0, 0, 1], [127, 0, 1, 1]];

pub struct Pair {
    pub upstream: Echo,
    pub notes: String,
    ports: [u16; 2],
    _running: (Child, Proxy, JoinSet<()>, [TcpSocket; 2], TempDir),
}

#[derive(Debug)]
pub struct Sent {
    pub listener: usize,
    pub from: &'static str,
    pub method: &'static str,
    pub target: String,
    pub headers: Vec<(&'static str, String)>,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub status: u16,
    /// The targets that reached the upstream.
    pub forwarded: Vec<String>,
    /// Without the client's own origin, which nginx adds to a path. Nor does nginx always encode a space.
    pub location: Option<String>,
    x_out: Vec<String>,
    /// The headers that the upstream saw, or the text of a `return`.
    body: String,
}

impl Pair {
    /// `site` may name ADDRESS0 and ADDRESS1 to listen on, PORT1, and the upstream as UPSTREAM or SOCKET.
    pub async fn start(site: &str) -> Self {
        // Bound but not listening, these keep the ports from others.
        let reserved = [(); 2].map(|()| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind((HOSTS[0], 0).into()).unwrap();
            socket
        });
        let ports = reserved.each_ref().map(|socket| socket.local_addr().unwrap().port());
        let (upstream, folder) = (Echo::start().await, folder_with(&[("nginx.conf", MAIN)]));
        let (upstream_address, socket) =
            (upstream.url.replace("http://", ""), folder.path().join("app.sock"));
        let write_site = |host| {
            let site = site
                .replace("ADDRESS0", &SocketAddr::from((host, ports[0])).to_string())
                .replace("ADDRESS1", &SocketAddr::from((host, ports[1])).to_string())
                .replace("PORT1", &ports[1].to_string())
                .replace("UPSTREAM", &upstream_address)
                .replace("SOCKET", socket.to_str().unwrap());
            std::fs::write(folder.path().join("site.conf"), site).unwrap();
        };

        write_site(HOSTS[1]);
        let (code, yaml, notes) = outcome(&mut tidegate(folder.path(), &["import-nginx", "nginx.conf"]));
        assert_eq!(code, 0, "{notes}\n{site}");
        let proxy = Proxy::start(&yaml).await;

        write_site(HOSTS[0]);
        let program = if Path::new("/usr/sbin/nginx").exists() { "/usr/sbin/nginx" } else { "nginx" };
        let mut command = Command::new(program);
        command.arg("-p").arg(folder.path()).args(["-e", "stderr", "-c", "nginx.conf"]).kill_on_drop(true);
        let nginx = command.spawn().expect("nginx must be installed");
        eventually("nginx listens", async || folder.path().join("nginx.pid").exists()).await;

        let mut relay = JoinSet::new();
        relay.spawn(relay_to(UnixListener::bind(socket).unwrap(), upstream_address));
        Self { upstream, notes, ports, _running: (nginx, proxy, relay, reserved, folder) }
    }

    /// nginx's, then Tidegate's.
    pub fn addresses(&self, listener: usize) -> [SocketAddr; 2] {
        HOSTS.map(|host| (host, self.ports[listener]).into())
    }

    /// nginx's, then Tidegate's.
    pub async fn outcomes(&self, sent: &Sent) -> [Outcome; 2] {
        let [nginx, tidegate] = self.addresses(sent.listener);
        [self.outcome(nginx, sent).await, self.outcome(tidegate, sent).await]
    }

    async fn outcome(&self, address: SocketAddr, sent: &Sent) -> Outcome {
        let earlier = self.upstream.seen().len();
        let host = sent.headers.iter().find(|(name, _)| *name == "host").map_or("a.test", |(_, host)| host);
        let mut call = Call::new(address, sent.method, &sent.target).from(sent.from).header("host", host);
        for (name, value) in sent.headers.iter().filter(|(name, _)| *name != "host") {
            call = call.header(name, value);
        }
        let reply = call.await;
        let forwarded = self.upstream.seen().split_off(earlier);
        let body = match reply.status {
            _ if !forwarded.is_empty() => {
                let seen = reply.json();
                ["host", "x-a", "x-b", "x-tier"].map(|name| seen["headers"][name].to_string()).join(" ")
            }
            200 => reply.text().into(),
            _ => String::new(),
        };
        let origins = [format!("http://{host}:{}", address.port()), format!("http://{host}")];
        let local = |url: &str| {
            origins.iter().find_map(|origin| url.strip_prefix(origin)).unwrap_or(url).replace(' ', "%20")
        };
        let x_out = reply.headers.get_all("x-out").iter().map(|line| line.to_str().unwrap().into()).collect();
        Outcome {
            status: reply.status,
            forwarded,
            location: reply.header("location").map(local),
            x_out,
            body,
        }
    }
}

async fn relay_to(listener: UnixListener, upstream: String) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        let mut server = TcpStream::connect(&upstream).await.unwrap();
        connections.spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
    }
}
