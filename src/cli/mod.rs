//! The command line: one file for each command.
//!
//! Results go to stdout and diagnostics to stderr. Exit 0 is success, 1 a failure, 2 a usage error.

mod check;
mod client;
mod completions;
mod demo;
mod explain;
mod import_nginx;
mod replay;
mod run;
mod schema;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::config::{Config, Loaded};

/// A rate-limiting HTTP reverse proxy whose limits are exact across a fleet.
#[derive(Parser)]
#[command(name = "tidegate", version)]
enum Command {
    /// Serve, from a file or from --upstream and --rate
    Run(run::Args),
    /// Serve a sample service behind sample limits, with no set-up
    Demo(demo::Args),
    /// Validate a file and say what it does, touching no network
    Check(check::Args),
    /// Say which route, client and limits a request gets, and why
    Explain(explain::Args),
    /// Look at, reset, ban or unban one client of a running proxy
    Client(client::Args),
    /// Run access logs through the limits to see who would be refused
    Replay(replay::Args),
    /// Print the proxy.yaml that matches an nginx configuration
    ImportNginx(import_nginx::Args),
    /// Print the JSON Schema of proxy.yaml, for editors
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

/// The `-c` flag.
#[derive(clap::Args)]
struct ConfigFile {
    /// The configuration file
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = "proxy.yaml")]
    path: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> anyhow::Result<Config> {
        Ok(report_warnings(Config::load(&self.path)?))
    }
}

fn report_warnings(loaded: Loaded) -> Config {
    for warning in &loaded.warnings {
        diagnose(format_args!("warning: {warning}"));
    }
    loaded.config
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Client(args) => client::run(args),
        Command::Replay(args) => replay::run(args),
        Command::ImportNginx(args) => import_nginx::run(args),
        Command::Schema(args) => schema::run(args),
        Command::Completions(args) => completions::run(args),
    };
    match result {
        Err(error) if !reader_left(&error) => {
            diagnose(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Writes a result to stdout. Unlike `print!`, it does not panic under `tidegate ... | head`.
fn print(result: impl std::fmt::Display) -> anyhow::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    write!(stdout, "{result}")?;
    Ok(stdout.flush()?)
}

/// Writes a line to stderr. If that fails there is nowhere left to say so.
fn diagnose(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A broken pipe on a socket carries context, so a bare one is stdout's.
fn reader_left(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next();
    outermost
        .and_then(|error| error.downcast_ref::<io::Error>())
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
