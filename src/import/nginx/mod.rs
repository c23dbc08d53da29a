//! From an nginx configuration to the `proxy.yaml` that admits the same requests.
//!
//! A guard or a limit that vanishes in a migration is the worst outcome. So a route that would be more
//! open than its location answers 501, and what cannot be settled route by route stops the import.
//! Each such cause, and each harmless loss, is a note with its file and line. Each piece is tried
//! against the real configuration reader before it is kept, so the result always passes `tidegate check`.

mod action;
mod directive;
mod guards;
mod harmless;
mod headers;
mod key;
mod limits;
mod listeners;
mod locations;
mod notes;
mod path_regex;
mod precedence;
mod routes;
mod scope;
mod servers;
mod syntax;
mod upstreams;

use std::path::Path;

use anyhow::{Context, anyhow, ensure};

use super::yaml;
use crate::config::Config;
use listeners::Listeners;
use notes::Notes;
use scope::Scope;

pub struct Import {
    /// A whole `proxy.yaml`.
    pub yaml: String,
    /// What was left out or now behaves differently, each as `file:line: directive: text`.
    pub notes: Vec<String>,
    /// How many routes answer 501 because their location could not be carried over.
    pub closed_routes: usize,
}

/// `file` is a whole `nginx.conf`, or a piece that belongs inside its `http` block.
pub fn import(file: &Path) -> anyhow::Result<Import> {
    let notes = Notes::default();
    translate(file, &notes)
        .map_err(|error| anyhow!([vec![format!("{error:#}")], notes.lines()].concat().join("\n")))
}

fn translate(file: &Path, notes: &Notes) -> anyhow::Result<Import> {
    let directives = syntax::read(file, notes)?;
    harmless::note_dropped(&directives, notes);
    let http = directives.iter().find(|directive| directive.name == "http");
    let http = Scope::http(http.map_or(&directives, |http| &http.block));

    let servers = servers::select(&http, notes)?;
    let listeners = Listeners::new(&servers, &std::path::absolute(file)?.with_file_name(""), notes)?;
    let mut routes = routes::Routes::new(&http, &listeners, notes);
    servers.iter().filter(|server| !server.hosts.is_empty()).try_for_each(|server| routes.add(server))?;
    ensure!(routes.any_carried_over, "{} has no `server` block that can be carried over", file.display());
    // With no `listen`, Tidegate would serve in clear text on its own default port.
    ensure!(!listeners.listen.is_empty(), "{} has no `listen` that can be carried over", file.display());
    if !servers.iter().any(|server| server.hosts.contains(&None)) {
        routes.close_other_hosts();
    }

    let yaml = yaml::document([
        ("listen", listeners.listen.clone().into()),
        ("trusted_proxies", listeners.trusted_proxies.clone().into()),
        ("client_ip_header", yaml::optional(listeners.client_ip_header.clone())),
        // nginx tells every IPv6 address apart.
        ("ipv6_prefix", yaml::optional(routes.limits.count_addresses.then_some(128))),
        ("upstreams", routes.upstreams.defined.by_name.into()),
        ("limits", routes.limits.defined.by_name.into()),
        ("routes", routes.all.into()),
    ])?;
    Config::parse(&yaml, Path::new("proxy.yaml")).context("the import would not be valid")?;
    let yaml =
        format!("# Imported from nginx. Add `redis: URL` to share these limits between replicas.\n{yaml}");
    Ok(Import { yaml, notes: notes.lines(), closed_routes: routes.closed })
}
