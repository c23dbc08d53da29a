//! `tidegate schema`: the JSON Schema of `proxy.yaml`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    super::print(format_args!("{:#}\n", crate::config::json_schema()))
}
