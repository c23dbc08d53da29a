//! `tidegate replay`: runs access logs through the limits.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};

use super::ConfigFile;
use crate::replay::{Log, replay};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// The host of requests whose log line names none, with :PORT for conditions on the port
    #[arg(long)]
    host: Option<String>,
    /// Logs of Tidegate, nginx, Apache, Caddy, HAProxy, Envoy or AWS ALB, plain or gzip, in any order; - is stdin
    #[arg(value_name = "LOG", default_value = "-")]
    logs: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.file.load()?;
    // It draws only on a terminal.
    let progress = ProgressBar::new(0);
    let logs = args
        .logs
        .iter()
        .map(|path| open(path, &progress).with_context(|| format!("cannot read {}", path.display())));
    let logs = logs.collect::<anyhow::Result<_>>()?;
    progress.set_style(ProgressStyle::with_template(match progress.length() {
        Some(0) | None => "{spinner} {bytes} at {bytes_per_sec}",
        Some(_) => "{wide_bar} {bytes} of {total_bytes}, {eta} left",
    })?);
    let report = replay(config, logs, args.host.as_deref().unwrap_or_default())?;
    progress.finish_and_clear();

    match &report.warnings[..] {
        [] if report.requests == 0 => bail!("no request was read: the logs are empty"),
        causes if report.requests == 0 => bail!("no request was read: {}", causes.join("; ")),
        _ => {}
    }
    for warning in &report.warnings {
        super::diagnose(format_args!("warning: {warning}"));
    }
    if args.json { super::print(serde_json::to_string_pretty(&report)? + "\n") } else { super::print(report) }
}

fn open(path: &Path, progress: &ProgressBar) -> io::Result<Log> {
    if path == Path::new("-") {
        if io::stdin().is_terminal() {
            return Err(io::Error::other("stdin is a terminal; name a log, or pipe one in"));
        }
        return Log::new("stdin".into(), progress.wrap_read(io::stdin()));
    }
    let file = File::open(path)?;
    progress.inc_length(file.metadata()?.len());
    Log::new(path.display().to_string(), progress.wrap_read(file))
}
