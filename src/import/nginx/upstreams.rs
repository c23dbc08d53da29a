//! The servers that a location forwards to, and `upstream` blocks.

use std::collections::HashMap;

use indexmap::IndexSet;
use serde_yaml::Value;

use super::directive::Directive;
use super::notes::Notes;
use super::scope::Scope;
use crate::import::yaml::{self, Definitions};

const BALANCING: &str = "the least loaded healthy server is chosen";

pub struct Upstreams<'a> {
    blocks: HashMap<&'a str, &'a Directive>,
    pub defined: Definitions,
    notes: &'a Notes,
}

impl<'a> Upstreams<'a> {
    pub fn new(http: &Scope<'a>, notes: &'a Notes) -> Self {
        let blocks = http.own("upstream").iter().map(|&block| (block.arg(0), block)).collect();
        Self { blocks, defined: Definitions::default(), notes }
    }

    /// `origin` is the URL in `directive`, up to its path. Returns a name under `upstreams` or a URL, and
    /// what nginx sends as `Host` unless told otherwise.
    pub fn read(
        &mut self,
        directive: &Directive,
        origin: &str,
        scope: &Scope<'_>,
    ) -> Result<(String, String), String> {
        let (scheme, authority) = origin.split_once("://").unwrap_or(("grpc", origin));
        let scheme = scheme.replace("grpc", "http");
        let block = self.blocks.get(authority);
        let mut inside = block.iter().flat_map(|block| &block.block);
        if let Some(unknown) = inside.find(|inner| {
            inner.option("max_conns").is_some_and(|most| most != "0") || !is_harmless(&inner.name)
        }) {
            self.notes.skip(unknown, "it may limit or refuse requests");
            return Err(format!("see the note on line {} of its upstream", unknown.line));
        }
        let servers =
            block.map_or_else(|| vec![url(&scheme, authority)], |block| self.servers(block, &scheme));
        if servers.is_empty() {
            return Err("its upstream has no server that can be carried over".into());
        }
        if scheme == "https" && !scope.is_on("proxy_ssl_verify") {
            self.notes.add(
                directive,
                "the upstream's certificate is now verified; set `ca_file` for a private authority",
            );
        }

        let options = [
            ("protocol", yaml::optional((directive.name == "grpc_pass").then_some("http2"))),
            ("connect_timeout", self.timeout(scope, "proxy_connect_timeout")),
            ("timeout", self.timeout(scope, "proxy_read_timeout")),
        ];
        let definition = if options.iter().all(|(_, value)| value.is_null()) {
            yaml::compact(servers)
        } else {
            yaml::map([("servers", servers.into())].into_iter().chain(options))
        };
        yaml::verify([("upstreams", yaml::map([("upstream", definition.clone())]))])?;
        let upstream = match definition {
            Value::String(url) if block.is_none() => url,
            definition => self.defined.name(authority, authority.into(), definition),
        };
        Ok((upstream, if authority.starts_with("unix:") { "localhost" } else { authority }.into()))
    }

    fn servers(&self, block: &Directive, scheme: &str) -> Vec<String> {
        let mut servers = IndexSet::new();
        for directive in &block.block {
            let address = directive.arg(0);
            match directive.name.as_str() {
                "server" if directive.has("down") => {}
                "server" if directive.has("backup") => {
                    self.notes.skip(directive, "a backup is a circuit breaker's `fallback`")
                }
                "server" => {
                    if let Some(parameters) = directive.args.get(1..).filter(|rest| !rest.is_empty()) {
                        self.notes
                            .add(directive, format!("kept without {}; {BALANCING}", parameters.join(" ")));
                    }
                    let has_port = address.contains(':') && !address.ends_with(']');
                    servers.insert(url(scheme, address) + if has_port { "" } else { ":80" });
                }
                name if name.starts_with("keepalive") || ["least_conn", "zone"].contains(&name) => {}
                _ => self.notes.skip(directive, BALANCING),
            }
        }
        servers.into_iter().collect()
    }

    fn timeout(&self, scope: &Scope<'_>, name: &str) -> Value {
        yaml::optional(scope.get(name).and_then(|directive| {
            let written = directive.arg(0);
            let unit = if written.ends_with(|c: char| c.is_ascii_digit()) { "s" } else { "" };
            let text = format!("{written}{unit}");
            let parsed = crate::config::parse_duration(&text).ok().filter(|span| !span.is_zero());
            self.notes.or_skip(directive, parsed.map(|_| text).ok_or("write it as one number and unit"))
        }))
    }
}

/// TLS over a Unix socket becomes a URL that the configuration refuses.
fn url(scheme: &str, address: &str) -> String {
    match address.strip_prefix("unix:") {
        Some(path) if scheme == "http" => format!("unix:{}", path.trim_end_matches(':')),
        _ => format!("{scheme}://{address}"),
    }
}

/// Whether a directive in an `upstream` block only says where a request goes.
fn is_harmless(name: &str) -> bool {
    let known = ["server", "zone", "least_conn", "least_time", "ip_hash", "hash", "random", "fair", "sticky"];
    known.contains(&name) || name.starts_with("keepalive") || name.starts_with("resolver")
}
