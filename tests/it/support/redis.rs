//! Real Redis servers for tests: each on a port of its own, killed when dropped.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub struct Redis {
    pub port: u16,
    command: Command,
    process: Child,
    _home: TempDir,
}

/// A port below the ephemeral range, so that no outgoing connection takes it while a server restarts.
pub fn spare_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(613);
    let next = || 10_000 + (start.wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed)) % 10_000) as u16;
    std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `config` holds lines of redis.conf.
    pub fn with(config: &str) -> Self {
        Self::launch(Command::new("redis-server"), config, &["--save", ""])
    }

    pub fn launch(mut command: Command, config: &str, flags: &[&str]) -> Self {
        let (home, port) = (TempDir::new().unwrap(), spare_port());
        let file = home.path().join("redis.conf");
        let config = config.replace("$PORT", &port.to_string());
        let place = format!("port {port}\nbind 127.0.0.1\ndir {}", home.path().display());
        std::fs::write(&file, format!("{place}\n{config}\n")).unwrap();
        command.arg(file).args(flags).stdout(Stdio::null());
        let process = spawn(&mut command, port);
        Self { port, command, process, _home: home }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn cli(&self, words: &[&str]) -> String {
        let output = Command::new("redis-cli").args(["-p", &self.port.to_string()]).args(words).output();
        String::from_utf8_lossy(&output.expect("redis-cli runs").stdout).trim().to_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Comes back on the same port with no data.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(&mut self.command, self.port);
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(command: &mut Command, port: u16) -> Child {
    let mut process =
        command.spawn().unwrap_or_else(|error| panic!("{command:?} (tests/run installs it): {error}"));
    let deadline = Instant::now() + Duration::from_secs(20);
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        if process.try_wait().unwrap().is_some() || Instant::now() > deadline {
            let _ = process.kill();
            panic!("{command:?} did not start: {:?}", process.wait());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    process
}
