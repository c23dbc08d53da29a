//! `tidegate check`: validates a file and says what it does.

use super::ConfigFile;
use crate::config::Description;

pub fn run(file: ConfigFile) -> anyhow::Result<()> {
    let config = file.load()?;
    super::print(format_args!("{}\nThe configuration is valid.\n", Description(&config)))
}
