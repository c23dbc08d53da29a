//! `deploy/build` takes minutes, so only its training load and its advice are tested.

#[path = "../../../deploy/training/workload/mod.rs"]
mod workload;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{TIDEGATE, path};
use crate::support::redis::Redis;

#[test]
fn every_training_load_gets_the_answers_that_it_is_for() {
    workload::train(Path::new(TIDEGATE), &Redis::start().url(), 0).unwrap();
}

#[test]
fn the_script_names_what_is_missing_before_it_builds() {
    let programs = TempDir::new().unwrap();
    for name in ["bash", "dirname", "sed"] {
        let found = Command::new("sh").args(["-c", &format!("command -v {name}")]).output().unwrap();
        symlink(String::from_utf8(found.stdout).unwrap().trim(), programs.path().join(name)).unwrap();
    }
    let add = |name: &str, says: &str| {
        let mut install = Command::new("install");
        fs::write(programs.path().join("script"), format!("#!/bin/sh\necho '{says}'\n")).unwrap();
        assert!(install.args(["script", name]).current_dir(&programs).status().unwrap().success());
    };
    let advice = || {
        let output = Command::new(path("build")).env("PATH", programs.path()).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(advice().contains("Install Rust"));
    add("cargo", "");
    add("rustc", "LLVM version: 22.1.2");
    assert!(advice().contains("apt-get install redis-server"));
    add("redis-server", "");
    add("llvm-profdata", "LLVM version 14.0.6");
    assert!(
        advice().contains("llvm-profdata of LLVM 22") && advice().contains("rustup component add llvm-tools")
    );
}
