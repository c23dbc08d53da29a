//! `tidegate client`: the admin API's client endpoints, from a shell.

mod admin_port;
mod command;
mod output;

pub(super) use admin_port::exchange;
pub use command::{Args, run};
