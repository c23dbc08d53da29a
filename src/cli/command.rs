//! Which command was asked for, and the exit code that it ends with.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use super::config_file::ConfigFile;
use super::output::{diagnose, reader_left};
use super::{check, client, completions, demo, explain, import_envoy, import_nginx, replay, run, schema};

/// A rate-limiting HTTP reverse proxy whose limits are exact across a fleet.
#[derive(Parser)]
#[command(name = "tidegate", version)]
enum Command {
    /// Serve, from a file or from --rate and --upstream or --decide
    Run(run::Args),
    /// Serve a sample service behind sample limits, with no set-up
    Demo,
    /// Validate a file and say what it does, touching no network
    Check(ConfigFile),
    /// Say which route, client and limits a request gets, and why
    Explain(explain::Args),
    /// Look at, list, reset, ban or unban the clients of a running proxy, or put them on a plan
    Client(client::Args),
    /// Run access logs through the limits to see who would be refused
    Replay(replay::Args),
    /// Print the proxy.yaml that matches an nginx configuration
    ImportNginx(import_nginx::Args),
    /// Print the proxy.yaml that matches envoyproxy/ratelimit's files
    ImportEnvoy(import_envoy::Args),
    /// Print the JSON Schema of proxy.yaml, for editors
    Schema,
    /// Print a shell's completion script
    Completions(completions::Args),
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::run(args),
        Command::Demo => demo::run(),
        Command::Check(file) => check::run(file),
        Command::Explain(args) => explain::run(args),
        Command::Client(args) => client::run(args),
        Command::Replay(args) => replay::run(args),
        Command::ImportNginx(args) => import_nginx::run(args),
        Command::ImportEnvoy(args) => import_envoy::run(args),
        Command::Schema => schema::run(),
        Command::Completions(args) => completions::run(args, Command::command()),
    };
    match result {
        Err(error) if !reader_left(&error) => {
            diagnose(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
