//! `tidegate import-envoy`: prints the `proxy.yaml` that matches envoyproxy/ratelimit's files.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The YAML files of envoyproxy/ratelimit, each with a domain and its descriptors
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let import = crate::import::envoy::import(&args.files)?;
    import.notes.iter().for_each(super::diagnose);
    super::print(import.yaml)
}
