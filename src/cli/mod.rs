//! The command line: one file for each command.
//!
//! Results go to stdout and diagnostics to stderr. Exit 0 is success, 1 a failure, 2 a usage error.

mod check;
mod client;
mod command;
mod completions;
mod config_file;
mod demo;
mod demo_tokens;
mod explain;
mod explain_conditions;
mod explain_descriptor;
mod explanation;
mod import_envoy;
mod import_nginx;
mod output;
mod replay;
mod run;
mod schema;

pub use command::main;
use config_file::{ConfigFile, report_warnings};
use output::{diagnose, print};
