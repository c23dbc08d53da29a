//! `tidegate completions`: a shell's completion script.

#[derive(clap::Args)]
pub struct Args {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut all: clap::Command) -> anyhow::Result<()> {
    // The generator panics when a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut all, "tidegate", &mut script);
    super::print(String::from_utf8(script)?)
}
