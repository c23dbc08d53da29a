//! `tidegate schema`: the JSON Schema of `proxy.yaml`.

pub fn run() -> anyhow::Result<()> {
    super::print(format_args!("{:#}\n", crate::config::json_schema()))
}
