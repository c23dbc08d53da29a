//! `listen`, certificates and the real-IP settings. nginx has these for each server, Tidegate once.

use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde_yaml::Value;

use super::notes::Notes;
use super::servers::Server;
use super::syntax::Directive;
use super::yaml;

/// The values of `trusted_proxies` and `client_ip_header`.
pub fn real_ip(servers: &[Server<'_>], notes: &Notes) -> (Vec<String>, Option<String>) {
    let mut trusted = IndexSet::new();
    let mut first_settings = None;
    for Server { directive, scope, .. } in servers {
        let mut networks = Vec::new();
        for source in scope.all("set_real_ip_from") {
            let network = source.arg(0);
            if notes.keep(source, yaml::verify([("trusted_proxies", network.into())])).is_some() {
                networks.push(network.to_owned());
            }
        }
        let header = scope.get("real_ip_header");
        let header_name = header.map_or("x-real-ip".into(), |header| header.arg(0).to_lowercase());
        if let Some(header) = header
            && header_name == "x-forwarded-for"
            && !scope.is_on("real_ip_recursive")
        {
            notes.add(header, "trusted hops in the header are skipped, as with `real_ip_recursive on`");
        }
        trusted.extend(networks.iter().cloned());
        let settings = (!networks.is_empty()).then_some((networks, header_name));
        let first = first_settings.get_or_insert_with(|| settings.clone());
        if *first != settings {
            notes.add(
                directive,
                "its real-IP settings differ from the first server's; they are merged, and apply to all",
            );
            *first = first.take().or(settings);
        }
        note_in_locations(&directive.block, notes);
    }
    let header = first_settings.flatten().map(|(_, header)| header);
    (
        trusted.into_iter().collect(),
        header.filter(|name| !["x-forwarded-for", "proxy_protocol"].contains(&name.as_str())),
    )
}

fn note_in_locations(block: &[Directive], notes: &Notes) {
    for location in block.iter().filter(|directive| directive.name == "location") {
        for directive in location.block.iter().filter(|directive| directive.name.contains("real_ip")) {
            notes.left_out(directive, "a client's address does not depend on the route");
        }
        note_in_locations(&location.block, notes);
    }
}

#[derive(Default)]
struct Listener<'a> {
    directives: Vec<&'a Directive>,
    certificates: IndexSet<Value>,
}

pub fn listen(servers: &[Server<'_>], trusted: &[String], folder: &Path, notes: &Notes) -> Vec<Value> {
    let mut listeners: IndexMap<String, Listener<'_>> = IndexMap::new();
    // The default server's certificate goes first, to be served when SNI matches none.
    let (default, named): (Vec<_>, Vec<_>) = servers.iter().partition(|server| server.hosts.contains(&None));
    for server in default.into_iter().chain(named) {
        let path = |directive: &Directive| Value::from(folder.join(directive.arg(0)).to_string_lossy());
        let pairs = server.scope.all("ssl_certificate").iter().zip(server.scope.all("ssl_certificate_key"));
        let certificates: Vec<_> =
            pairs.map(|(cert, key)| yaml::map([("cert", path(cert)), ("key", path(key))])).collect();
        let own = server.scope.own("listen");
        let implied = own.is_empty().then_some(("80", server.directive));
        for (written, directive) in own.iter().map(|&listen| (listen.arg(0), listen)).chain(implied) {
            if directive.has("quic") {
                notes.left_out(directive, "HTTP/3 is not served");
                continue;
            }
            let listener = listeners.entry(address(written)).or_default();
            listener.directives.push(directive);
            listener.certificates.extend(certificates.iter().cloned());
        }
    }
    let usable = listeners.iter().filter_map(|(address, listener)| {
        let directive = listener.directives.first()?;
        // A socket on every address already takes the connections to one of them.
        let everywhere = format!("0.0.0.0:{}", address.rsplit(':').next()?);
        if *address != everywhere && !address.starts_with('[') && listeners.contains_key(&everywhere) {
            notes.left_out(directive, format!("{everywhere} covers this address"));
            return None;
        }
        notes.keep(directive, listener.to_yaml(address, trusted))
    });
    usable.collect()
}

impl Listener<'_> {
    fn to_yaml(&self, address: &str, trusted: &[String]) -> Result<Value, String> {
        let has = |word| self.directives.iter().any(|directive| directive.has(word));
        if has("ssl") && self.certificates.is_empty() {
            return Err("it has no ssl_certificate and ssl_certificate_key".into());
        }
        let listener = if has("ssl") || has("proxy_protocol") {
            let certificates = yaml::compact(self.certificates.iter().cloned().collect());
            yaml::map([
                ("address", address.into()),
                ("tls", yaml::optional(has("ssl").then_some(certificates))),
                ("proxy_protocol", yaml::optional(has("proxy_protocol").then_some(true))),
            ])
        } else {
            address.into()
        };
        yaml::verify([("listen", listener.clone()), ("trusted_proxies", trusted.to_vec().into())])?;
        Ok(listener)
    }
}

fn address(written: &str) -> String {
    let (host, port) = match written.rsplit_once(':') {
        Some((host, port)) if !written.ends_with(']') => (host, port),
        _ if written.parse::<u16>().is_ok() => ("*", written),
        _ => (written, "80"),
    };
    match host {
        "*" => format!("0.0.0.0:{port}"),
        "localhost" => format!("127.0.0.1:{port}"),
        _ => format!("{host}:{port}"),
    }
}
