//! Loading the configuration that a command is given.

use std::path::PathBuf;

use super::output::diagnose;
use crate::config::{Config, Loaded};

/// The `-c` flag.
#[derive(clap::Args)]
pub struct ConfigFile {
    /// The configuration file
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = "proxy.yaml")]
    pub path: PathBuf,
}

impl ConfigFile {
    pub fn load(&self) -> anyhow::Result<Config> {
        Ok(report_warnings(Config::load(&self.path)?))
    }
}

pub fn report_warnings(loaded: Loaded) -> Config {
    for warning in &loaded.warnings {
        diagnose(format_args!("warning: {warning}"));
    }
    loaded.config
}
