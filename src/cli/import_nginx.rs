//! `tidegate import-nginx`: prints the `proxy.yaml` that matches an nginx configuration.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// nginx.conf, or a file that belongs inside its http block
    #[arg(value_name = "NGINX_CONF")]
    file: PathBuf,
    /// The server that takes over the locations which nginx served from disk
    #[arg(long, value_name = "URL")]
    files: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let import = crate::import::nginx::import(&args.file, args.files.as_deref())?;
    import.notes.iter().for_each(super::diagnose);
    if import.closed_routes > 0 {
        super::diagnose(format_args!(
            "warning: routes that answer 501 until you edit them: {}",
            import.closed_routes
        ));
    }
    super::print(import.yaml)
}
