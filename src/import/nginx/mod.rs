//! From an nginx configuration to the `proxy.yaml` that admits the same requests.
//!
//! Each server is run on every kind of request that it tells apart (`ways`, `phases`), and each run
//! becomes a route.
//!
//! A guard or a limit that vanishes in a migration is the worst outcome. So a route that would be more
//! open than its location answers 501, and what cannot be settled route by route stops the import.
//! Each such cause, and each harmless loss, is a note with its file and line. Each piece is tried
//! against the real configuration reader before it is kept, so the result always passes `tidegate check`.

mod action;
mod answer;
mod condition;
mod directive;
mod files;
mod forward;
mod guards;
mod harmless;
mod headers;
mod hosts;
mod key;
mod limits;
mod listeners;
mod locations;
mod notes;
mod pattern;
mod phases;
mod request;
mod routes;
mod scope;
mod script;
mod servers;
mod syntax;
mod tables;
mod text;
mod upstreams;
mod variables;
mod ways;
mod zones;

use std::path::Path;

use anyhow::{anyhow, ensure};

use super::yaml;
use listeners::Listeners;
use notes::Notes;
use routes::Routes;
use scope::Scope;
use upstreams::Upstreams;

pub struct Import {
    /// A whole `proxy.yaml`.
    pub yaml: String,
    /// What was left out or now behaves differently, each as `file:line: directive: text`.
    pub notes: Vec<String>,
    /// How many routes answer 501 because their location could not be carried over.
    pub closed_routes: usize,
}

/// `file` is a whole `nginx.conf`, or a piece that belongs inside its `http` block. What nginx served
/// from disk goes to the URL `file_server`.
pub fn import(file: &Path, file_server: Option<&str>) -> anyhow::Result<Import> {
    if let Some(url) = file_server {
        yaml::verify([("routes", yaml::map([("upstream", url.into())]))])
            .map_err(|why| anyhow!("--files: {why}"))?;
    }
    let notes = Notes::default();
    translate(file, file_server, &notes)
        .map_err(|error| anyhow!([vec![format!("{error:#}")], notes.lines()].concat().join("\n")))
}

fn translate(file: &Path, file_server: Option<&str>, notes: &Notes) -> anyhow::Result<Import> {
    let directives = syntax::read(file, notes)?;
    harmless::note_dropped(&directives, notes);
    let http = directives.iter().find(|directive| directive.name == "http");
    let http = Scope::http(http.map_or(&directives, |http| &http.block));

    let servers = servers::select(&http, notes)?;
    let listeners = Listeners::new(&servers, &std::path::absolute(file)?.with_file_name(""), notes)?;
    // With no `listen`, Tidegate would serve in clear text on its own default port.
    let is_heard = |server: &servers::Server| listeners.ports().contains(&server.port);
    let has_listener = servers.iter().filter(|server| server.forwards).map(is_heard).max();
    ensure!(
        servers.is_empty() || has_listener.unwrap_or(!listeners.listen.is_empty()),
        "{} has no `listen` that can be carried over",
        file.display()
    );
    let routes = Routes::new(&servers, Upstreams::new(&http, notes), &listeners, file_server, notes)?;
    ensure!(routes.any_carried_over, "{} has no `server` block that can be carried over", file.display());
    let (closed_routes, (limits, all)) = (routes.closed(), routes.to_yaml());
    let is_address = |key: &serde_yaml::Value| {
        key == "ip" || key.as_sequence().is_some_and(|parts| parts.contains(&"ip".into()))
    };
    let counts_addresses = limits.by_name.values().any(|limit| is_address(&limit["key"]));

    let yaml = yaml::checked_document([
        ("listen", listeners.listen.clone().into()),
        ("trusted_proxies", listeners.trusted_proxies.clone().into()),
        ("client_ip_header", yaml::optional(listeners.client_ip_header.clone())),
        // nginx tells every IPv6 address apart.
        ("ipv6_prefix", yaml::optional(counts_addresses.then_some(128))),
        ("upstreams", routes.upstreams.defined.by_name.into()),
        ("limits", limits.by_name.into()),
        ("routes", all.into()),
    ])?;
    let yaml =
        format!("# Imported from nginx. Add `redis: URL` to share these limits between replicas.\n{yaml}");
    Ok(Import { yaml, notes: notes.lines(), closed_routes })
}
