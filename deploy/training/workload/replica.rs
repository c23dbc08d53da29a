//! The binary in training.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::load::PATIENCE;

/// With none of the user's variables, which could point it at another server.
pub fn command(binary: &Path, folder: &Path) -> Command {
    let mut command = Command::new(binary);
    command.current_dir(folder).env_clear();
    command.envs(std::env::vars_os().filter(|(name, _)| name == "LLVM_PROFILE_FILE"));
    command
}

/// Killed if it is dropped while it runs.
pub struct Replica {
    process: Child,
    log: PathBuf,
}

impl Replica {
    /// Runs in `folder`, with `variables` for `yaml` to use.
    pub fn start(binary: &Path, folder: &Path, yaml: &str, variables: &[(&str, &str)]) -> Result<Self> {
        fs::write(folder.join("proxy.yaml"), yaml)?;
        let (mut command, log) = (command(binary, folder), folder.join("log"));
        command.arg("run").envs(variables.iter().copied()).stderr(File::create(&log)?);
        let process = command.spawn().with_context(|| format!("cannot run {}", binary.display()))?;
        let mut replica = Self { process, log };
        replica.wait_for("be ready", |it| {
            ensure!(it.process.try_wait()?.is_none(), "tidegate exited:\n{}", it.log());
            Ok(it.log().contains("ready workers="))
        })?;
        Ok(replica)
    }

    /// In the order of `listen`.
    pub fn addresses<const N: usize>(&self) -> Result<[SocketAddr; N]> {
        let log = self.log();
        let rests = log.split("listening address=").skip(1);
        let addresses = Vec::from_iter(rests.filter_map(|rest| rest.split_whitespace().next()?.parse().ok()));
        addresses.try_into().ok().with_context(|| format!("expected {N} listeners:\n{log}"))
    }

    /// Only a normal exit writes the profile.
    pub fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        self.wait_for("exit", |it| Ok(it.process.try_wait()?.is_some()))?;
        ensure!(self.process.wait()?.success(), "tidegate failed:\n{}", self.log());
        Ok(())
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    fn wait_for(&mut self, what: &str, is_done: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !is_done(self)? {
            ensure!(Instant::now() < deadline, "tidegate did not {what}:\n{}", self.log());
            sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
