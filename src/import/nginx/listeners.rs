//! `listen`, certificates and the real-IP settings. nginx has these for each server, Tidegate once.

use std::path::Path;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde_yaml::Value;

use super::directive::Directive;
use super::hosts::Host;
use super::notes::Notes;
use super::servers::{Server, port_of};
use crate::import::yaml;

/// Where requests come in, and who may say where they came from.
pub struct Listeners {
    pub listen: Vec<Value>,
    pub trusted_proxies: Vec<String>,
    pub client_ip_header: Option<String>,
    /// Whether each port has TLS.
    ports: IndexMap<String, bool>,
}

impl Listeners {
    /// A relative path to a certificate starts from `folder`.
    pub fn new(servers: &[Server<'_>], folder: &Path, notes: &Notes) -> Result<Self> {
        let (trusted_proxies, header) = real_ip(servers, notes)?.unwrap_or_default();
        let is_default = ["", "x-forwarded-for", "proxy_protocol"].contains(&header.as_str());
        let (mut listen, mut ports) = (Vec::new(), IndexMap::new());
        let listeners = by_address(servers, folder);
        for (address, listener) in &listeners {
            let (port, first) = (port_of(address), listener.directives[0]);
            // A socket on every address already takes the connections to one of them.
            let everywhere = format!("0.0.0.0:{port}");
            let wildcard =
                listeners.get(&everywhere).filter(|_| *address != everywhere && !address.starts_with('['));
            match wildcard {
                Some(wildcard) if listener.has_tls && !wildcard.has_tls => {
                    return Err(first.error(format!("{everywhere} would serve it in clear text")));
                }
                Some(_) => notes.skip(first, format!("{everywhere} covers this address")),
                None => {
                    if let Some(value) = notes.or_skip(first, listener.to_yaml(address, &trusted_proxies)) {
                        listen.push(value);
                        if *ports.entry(port.into()).or_insert(listener.has_tls) != listener.has_tls {
                            return Err(first.error("its port has TLS on only some addresses, and routes cannot depend on the address"));
                        }
                    }
                }
            }
        }
        Ok(Self { listen, trusted_proxies, client_ip_header: (!is_default).then_some(header), ports })
    }

    pub fn ports(&self) -> Vec<String> {
        self.ports.keys().cloned().collect()
    }

    pub fn has_tls(&self, port: &str) -> bool {
        self.ports.get(port) == Some(&true)
    }
}

/// The trusted networks and their header. Servers that forward must agree on them, or one would believe
/// an address that it did not believe before.
fn real_ip(servers: &[Server<'_>], notes: &Notes) -> Result<Option<(Vec<String>, String)>> {
    let mut agreed = None;
    for Server { directive, scope, .. } in servers.iter().filter(|server| server.forwards) {
        let header = scope.get("real_ip_header");
        let name = header.map_or("x-real-ip".into(), |header| header.arg(0).to_lowercase());
        let takes_last_hop =
            name == "proxy_protocol" || (name == "x-forwarded-for" && !scope.is_on("real_ip_recursive"));
        let mut networks = Vec::new();
        for source in scope.all("set_real_ip_from") {
            let network = source.arg(0);
            if takes_last_hop && network.ends_with("/0") {
                return Err(source.error("Tidegate skips every trusted hop, so a client could choose its address; name the balancer's networks"));
            }
            if notes.or_skip(source, yaml::verify([("trusted_proxies", network.into())])).is_some() {
                networks.push(network.to_owned());
            }
        }
        if let Some(header) = header.filter(|_| takes_last_hop) {
            notes.add(header, "trusted hops in X-Forwarded-For are skipped, as with `real_ip_recursive on`");
        }
        let settings = (!networks.is_empty()).then_some((networks, name));
        if *agreed.get_or_insert_with(|| settings.clone()) != settings {
            return Err(directive.error("its set_real_ip_from or real_ip_header differs from an earlier server's, and Tidegate has one for all; move them to `http`"));
        }
    }
    Ok(agreed.flatten())
}

#[derive(Default)]
struct Listener<'a> {
    directives: Vec<&'a Directive>,
    certificates: IndexSet<Value>,
    has_tls: bool,
}

fn by_address<'a>(servers: &[Server<'a>], folder: &Path) -> IndexMap<String, Listener<'a>> {
    let mut listeners: IndexMap<String, Listener<'a>> = IndexMap::new();
    // The default server's certificate goes first, to be served when SNI matches none.
    let (default, named): (Vec<_>, Vec<_>) =
        servers.iter().partition(|server| server.hosts.contains(&Host::Any));
    for server in default.into_iter().chain(named) {
        let path = |directive: &Directive| Value::from(folder.join(directive.arg(0)).to_string_lossy());
        let pairs = server.scope.all("ssl_certificate").iter().zip(server.scope.all("ssl_certificate_key"));
        let certificates: Vec<_> =
            pairs.map(|(cert, key)| yaml::map([("cert", path(cert)), ("key", path(key))])).collect();
        for (address, directive) in &server.listens {
            let listener = listeners.entry(address.clone()).or_default();
            listener.directives.push(directive);
            listener.certificates.extend(certificates.iter().cloned());
            // `ssl on` is the older way to say it.
            listener.has_tls |= directive.has("ssl") || server.scope.is_on("ssl");
        }
    }
    listeners
}

impl Listener<'_> {
    fn to_yaml(&self, address: &str, trusted: &[String]) -> Result<Value, String> {
        let has = |word| self.directives.iter().any(|directive| directive.has(word));
        if self.has_tls && self.certificates.is_empty() {
            return Err("it has no ssl_certificate and ssl_certificate_key".into());
        }
        let listener = if self.has_tls || has("proxy_protocol") {
            let certificates = yaml::compact(self.certificates.iter().cloned().collect());
            yaml::map([
                ("address", address.into()),
                ("tls", yaml::optional(self.has_tls.then_some(certificates))),
                ("proxy_protocol", yaml::optional(has("proxy_protocol").then_some(true))),
            ])
        } else {
            address.into()
        };
        yaml::verify([("listen", listener.clone()), ("trusted_proxies", trusted.to_vec().into())])?;
        Ok(listener)
    }
}
