//! `proxy.yaml` and the commands that only read it.

mod commands;
mod documents;
mod files;
mod meaning;
mod mistakes;
pub mod properties;

use std::path::Path;
use std::process::{Command, Output};

use tidegate::config::{Config, ConfigError, Limit};

const ROUTE: &str = "routes: {upstream: 'http://a'}";

pub fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(text, Path::new("proxy.yaml")).map(|loaded| loaded.config)
}

fn valid(text: &str) -> Config {
    parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn with_limit(keys: &str) -> String {
    format!("limits:\n  l: {{{keys}}}\nroutes: {{upstream: 'http://a', limits: l}}")
}

fn limit(keys: &str) -> Limit {
    valid(&with_limit(keys)).limits.remove(0)
}

/// The binary, started in `folder` with no variables set.
pub fn tidegate(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    command.current_dir(folder).args(args).env_clear();
    command
}

/// Exit code, stdout and stderr.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

pub fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}
