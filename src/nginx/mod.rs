//! From an nginx configuration to the `proxy.yaml` that admits the same requests.
//!
//! A limit that vanishes silently in a migration is the worst outcome, so whatever cannot be carried
//! over becomes a note with its file and line. Each piece is tried against the real configuration
//! reader before it is kept, which is why the result always passes `tidegate check`.

mod key;
mod limits;
mod listeners;
mod locations;
mod notes;
mod routes;
mod scope;
mod servers;
mod syntax;
mod upstreams;
mod yaml;

use std::path::Path;

use anyhow::{Context, bail};

use crate::config::Config;
use notes::Notes;
use scope::Scope;

pub struct Import {
    /// A whole `proxy.yaml`.
    pub yaml: String,
    /// What was left out or now behaves differently, each as `file:line: directive: text`.
    pub notes: Vec<String>,
}

/// `file` is a whole `nginx.conf`, or a piece that belongs inside its `http` block.
pub fn import(file: &Path) -> anyhow::Result<Import> {
    let notes = Notes::default();
    let directives = syntax::read(file, &notes)?;
    notes.add_unknown(&directives);
    let http = directives.iter().find(|directive| directive.name == "http");
    let http = Scope::outermost(http.map_or(&directives, |http| &http.block));

    let servers = servers::select(&http, &notes);
    let mut routes = routes::Routes::new(&http, &notes);
    servers.iter().for_each(|server| routes.add(server));
    if routes.all.is_empty() {
        let reasons: String = notes.into_lines().iter().map(|note| format!("\n{note}")).collect();
        bail!("{} has no `server` block that can be carried over{reasons}", file.display());
    }

    let folder = std::path::absolute(file)?.with_file_name("");
    let (trusted_proxies, client_ip_header) = listeners::real_ip(&servers, &notes);
    let yaml = yaml::document([
        ("listen", listeners::listen(&servers, &trusted_proxies, &folder, &notes).into()),
        ("trusted_proxies", trusted_proxies.into()),
        ("client_ip_header", yaml::optional(client_ip_header)),
        // nginx tells every IPv6 address apart.
        ("ipv6_prefix", yaml::optional(routes.limits.count_addresses.then_some(128))),
        ("upstreams", routes.upstreams.defined.into_yaml()),
        ("limits", routes.limits.defined.into_yaml()),
        ("routes", routes.all.into()),
    ])?;
    Config::parse(&yaml, Path::new("proxy.yaml")).context("the import would not be valid")?;
    let yaml =
        format!("# Imported from nginx. Add `redis: URL` to share these limits between replicas.\n{yaml}");
    Ok(Import { yaml, notes: notes.into_lines() })
}
