//! `tidegate check`: validates a file and says what it does.

use super::ConfigFile;
use crate::config::Description;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.file.load()?;
    super::print(format_args!("{}\nThe configuration is valid.\n", Description(&config)))
}
