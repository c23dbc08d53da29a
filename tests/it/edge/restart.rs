//! SIGUSR2.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{GET, forwarding_to};
use crate::support::{Call, Echo, PATIENCE, Raw, eventually};

const UPGRADE: &str = "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";

/// Tidegate and its successors as systemd sees them. It is started by a link, which a test may move.
struct Service {
    folder: TempDir,
    notifications: tokio::net::UnixDatagram,
    first: Child,
    main: Pid,
}

impl Service {
    async fn start(upstream: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        let ports = "listen: 127.0.0.1:0\nadmin: 127.0.0.1:0\nworkers: 2\nshutdown: {timeout: 2min}\nlog_format: json";
        fs::write(path("proxy.yaml"), forwarding_to(upstream, ports)).unwrap();
        symlink(env!("CARGO_BIN_EXE_tidegate"), path("tidegate")).unwrap();
        let notifications = UnixDatagram::bind(path("notify")).unwrap();
        notifications.set_nonblocking(true).unwrap();
        let first = Command::new(path("tidegate"))
            .arg("run")
            .current_dir(&folder)
            .env("NOTIFY_SOCKET", path("notify"))
            .env_remove("RUST_LOG")
            .stderr(fs::File::create(path("log")).unwrap())
            .spawn()
            .unwrap();
        let notifications = tokio::net::UnixDatagram::from_std(notifications).unwrap();
        let service = Self { main: Pid::from_child(&first), folder, notifications, first };
        assert_eq!(service.notification().await, "READY=1");
        service
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    async fn notification(&self) -> String {
        let mut text = [0; 256];
        let length = tokio::time::timeout(PATIENCE, self.notifications.recv(&mut text)).await;
        String::from_utf8_lossy(&text[..length.expect("no notification").unwrap()]).trim().into()
    }

    /// The diagnostics whose message starts with `message`.
    fn logged(&self, message: &str) -> Vec<serde_json::Value> {
        let log = fs::read_to_string(self.path("log")).unwrap();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        lines.filter(|line| line["message"].as_str().unwrap().starts_with(message)).collect()
    }

    fn address(&self, message: &str) -> std::net::SocketAddr {
        self.logged(message)[0]["address"].as_str().unwrap().parse().unwrap()
    }

    async fn restart(&mut self) {
        kill_process(self.main, Signal::USR2).unwrap();
        let id = self.notification().await.strip_prefix("MAINPID=").unwrap().parse().unwrap();
        self.main = Pid::from_raw(id).unwrap();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.main != Pid::from_child(&self.first) {
            let _ = kill_process(self.main, Signal::KILL);
        }
        let _ = (self.first.kill(), self.first.wait());
    }
}

#[tokio::test]
async fn restarts_under_load_lose_no_request_and_no_tunnel() {
    let echo = Echo::start().await;
    let mut service = Service::start(&echo.url).await;
    let (address, admin) = (service.address("listening"), service.address("admin port open"));
    let is_done = AtomicBool::new(false);
    let load = async |to, target| {
        while !is_done.load(Relaxed) {
            assert_eq!(Call::new(to, "GET", target).await.status, 200, "{target}");
        }
    };
    let restarts = async {
        let mut tunnels = Vec::new();
        for _ in 0..3 {
            let mut tunnel = Raw::connect(address).await;
            assert_eq!(tunnel.send(UPGRADE).await.status().await, Some(101));
            tunnels.push(tunnel);
            service.restart().await;
        }
        for mut tunnel in tunnels {
            assert_eq!(tunnel.send("still here").await.until("here").await, "still here");
        }
        eventually("the first process ends", async || service.first.try_wait().unwrap().is_some()).await;
        is_done.store(true, Relaxed);
    };
    tokio::join!(load(address, "/"), load(address, "/"), load(admin, "/readyz"), restarts);
    assert!(service.first.wait().unwrap().success());

    kill_process(service.main, Signal::TERM).unwrap();
    assert_eq!(service.notification().await, "STOPPING=1");
}

#[tokio::test]
async fn the_old_process_serves_on_until_a_new_one_starts() {
    let echo = Echo::start().await;
    let mut service = Service::start(&echo.url).await;
    let address = service.address("listening");
    let mut failures = 0;
    let mut fails = async || {
        kill_process(service.main, Signal::USR2).unwrap();
        failures += 1;
        eventually("it fails", async || service.logged("restart failed").len() == failures).await;
        assert_eq!(Raw::connect(address).await.send(GET).await.status().await, Some(200));
    };

    let (file, link) = (service.path("proxy.yaml"), service.path("tidegate"));
    let yaml = fs::read_to_string(&file).unwrap();
    fs::write(&file, "routes: 5").unwrap();
    fails().await;
    fs::write(&file, yaml.replace("workers: 2", "workers: 1")).unwrap();
    fs::remove_file(&link).unwrap();
    fails().await;

    symlink(env!("CARGO_BIN_EXE_tidegate"), &link).unwrap();
    service.restart().await;
    assert_eq!(service.logged("ready")[1]["workers"], 1);
    assert_eq!(Call::new(address, "GET", "/").await.status, 200);
}
