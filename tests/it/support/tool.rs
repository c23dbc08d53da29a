//! A long-running program that a test starts, and that says where it listens.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::eventually;

/// Runs in an empty folder. Dropping it kills it and its children.
pub struct Tool {
    process: Child,
    pub folder: TempDir,
}

impl Tool {
    pub fn start(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let output = File::create(folder.path().join("output")).unwrap();
        command.current_dir(&folder).process_group(0);
        command.stdout(output.try_clone().unwrap()).stderr(output);
        let process = command.spawn().expect("tests/run installs the programs that tests need");
        Self { process, folder }
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        fs::read_to_string(self.folder.path().join("output")).unwrap()
    }

    /// Waits for a line that holds `marker`, and returns the rest of that line.
    pub async fn said_after(&self, marker: &str) -> String {
        let rest = || Some(self.output().split_once(marker)?.1.split_once('\n')?.0.to_owned());
        eventually(marker, async || rest().is_some()).await;
        rest().unwrap()
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.output());
        }
    }
}
