//! A `tidegate run` process on ports of the kernel's choosing.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Call, eventually};

/// Killed when dropped. A failing test prints its log.
pub struct Proxy {
    /// The first listener.
    pub address: SocketAddr,
    pub admin: SocketAddr,
    folder: TempDir,
    process: Child,
}

impl Proxy {
    /// `yaml` is a `proxy.yaml`, which may be indented as a whole. Unless it says otherwise it gets
    /// `listen` and `admin` on port 0, and two workers.
    pub async fn start(yaml: &str) -> Self {
        Self::start_in(TempDir::new().unwrap(), yaml).await
    }

    /// The same in a folder that already holds the files that `yaml` names.
    pub async fn start_in(folder: TempDir, yaml: &str) -> Self {
        Self::start_with(folder, yaml, &[]).await
    }

    /// The same with these variables in its environment.
    pub async fn start_with(folder: TempDir, yaml: &str, variables: &[(&str, &str)]) -> Self {
        fs::write(folder.path().join("proxy.yaml"), complete(yaml)).unwrap();
        let log = File::create(folder.path().join("output.log")).unwrap();
        let process = Command::new(env!("CARGO_BIN_EXE_tidegate"))
            .arg("run")
            .current_dir(&folder)
            .env_remove("RUST_LOG")
            .envs(variables.iter().copied())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let unknown = SocketAddr::from(([127, 0, 0, 1], 0));
        let mut proxy = Self { address: unknown, admin: unknown, folder, process };
        eventually("tidegate is ready", async || {
            assert_eq!(proxy.process.try_wait().unwrap(), None, "tidegate exited");
            proxy.log().contains("ready workers=")
        })
        .await;
        proxy.address = proxy.logged_address("listening").unwrap();
        proxy.admin = proxy.logged_address("admin port open").unwrap_or(unknown);
        proxy
    }

    fn logged_address(&self, message: &str) -> Option<SocketAddr> {
        let log = self.log();
        let (_, rest) = log.split_once(&format!("{message} address="))?;
        let port = rest.lines().next()?.parse::<SocketAddr>().ok()?.port();
        Some(([127, 0, 0, 1], port).into())
    }

    pub fn get(&self, target: &str) -> Call {
        self.request("GET", target)
    }

    pub fn request(&self, method: &str, target: &str) -> Call {
        Call::new(self.address, method, target)
    }

    /// The statuses of `count` requests, one after another.
    pub async fn statuses(&self, count: usize, target: &str) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..count {
            statuses.push(self.get(target).await.status);
        }
        statuses
    }

    /// The sum of the series of `name` that have all these labels.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = Call::new(self.admin, "GET", "/metrics").await;
        let series = page.text().lines().filter(|line| {
            line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' ']))
                && labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\"")))
        });
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// A file in the configuration's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("output.log")).unwrap()
    }

    /// Replaces `proxy.yaml`, completed as at the start.
    pub fn write(&self, yaml: &str) {
        fs::write(self.path("draft"), complete(yaml)).unwrap();
        fs::rename(self.path("draft"), self.path("proxy.yaml")).unwrap();
    }

    /// Replaces `proxy.yaml`, sends SIGHUP and waits until the new one serves.
    pub async fn reload(&self, yaml: &str) {
        let reloads = || self.log().matches("configuration reloaded").count();
        let before = reloads();
        self.write(yaml);
        self.signal(Signal::HUP);
        eventually("the reload applies", async || reloads() > before).await;
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("tidegate exits", async || self.process.try_wait().unwrap().is_some()).await;
        self.process.wait().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("tidegate's log:\n{}", self.log());
        }
    }
}

fn complete(yaml: &str) -> String {
    let lines = || yaml.lines().filter(|line| !line.trim().is_empty());
    let indent = lines().map(|line| line.len() - line.trim_start().len()).min().unwrap_or(0);
    let mut file: Vec<_> = lines().map(|line| &line[indent..]).collect();
    for default in ["listen: 127.0.0.1:0", "admin: 127.0.0.1:0", "workers: 2"] {
        let key = default.split(' ').next().unwrap();
        if !file.iter().any(|line| line.starts_with(key)) {
            file.push(default);
        }
    }
    file.join("\n") + "\n"
}
