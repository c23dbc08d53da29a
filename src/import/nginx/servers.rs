//! Which `server` blocks are kept, and the hosts that each answers for.
//!
//! nginx picks a server by port and then by name. Tidegate has one table of routes for all its
//! listeners. So that no server is reached on a port that was not its own, only the addresses that
//! every forwarding server listens on are kept.

use std::collections::HashSet;
use std::net::SocketAddr;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::directive::Directive;
use super::notes::Notes;
use super::scope::Scope;
use super::yaml;

pub struct Server<'a> {
    pub directive: &'a Directive,
    pub scope: Scope<'a>,
    /// `None` stands for every host that no other server has.
    pub hosts: Vec<Option<String>>,
    /// Each address, with its `listen` or else the `server` itself.
    pub listens: IndexMap<String, &'a Directive>,
    /// Its routes are also served on an address where nginx did not serve them.
    pub lacks_a_listener: bool,
    /// It has a `proxy_pass` or a `grpc_pass` somewhere.
    pub forwards: bool,
    /// A `server_name` with a name that no route can match.
    lost_name: Option<&'a Directive>,
}

impl<'a> Server<'a> {
    fn new(directive: &'a Directive, http: &Scope<'a>, notes: &Notes) -> Self {
        let scope = http.inside(directive);
        let mut listens = IndexMap::new();
        for &listen in scope.own("listen") {
            if listen.has("quic") {
                notes.skip(listen, "HTTP/3 is not served");
            } else {
                listens.insert(address(listen.arg(0)), listen);
            }
        }
        if scope.own("listen").is_empty() {
            listens.insert(address("80"), directive);
        }
        let (hosts, lost_name) = hosts(&scope, notes);
        Self {
            directive,
            scope,
            hosts,
            listens,
            lacks_a_listener: false,
            forwards: forwards(directive),
            lost_name,
        }
    }

    /// The value of `$server_name`.
    pub fn name(&self) -> &str {
        self.scope.get("server_name").map_or("", |names| names.arg(0))
    }
}

fn forwards(directive: &Directive) -> bool {
    ["proxy_pass", "grpc_pass"].contains(&directive.name.as_str()) || directive.block.iter().any(forwards)
}

/// The servers that are kept. If none has the host `None`, hosts that no server names are to be refused.
pub fn select<'a>(http: &Scope<'a>, notes: &Notes) -> Result<Vec<Server<'a>>> {
    let mut servers: Vec<_> =
        http.own("server").iter().map(|server| Server::new(server, http, notes)).collect();
    let addresses = common_addresses(&servers)?;
    for server in &mut servers {
        for (address, listen) in server.listens.extract_if(.., |address, _| !addresses.contains(address)) {
            if let Some(wildcard) = wildcard_for(&address).filter(|wildcard| addresses.contains(wildcard)) {
                return Err(listen.error(format!("its requests would go to the servers on {wildcard}")));
            }
            notes.skip(listen, "every listener serves every route, and another server is not on this one");
        }
        server.lacks_a_listener = server.listens.len() < addresses.len();
    }
    servers.retain(|server| !server.listens.is_empty());

    let default = default_position(&servers, &addresses, notes)?;
    assign_hosts(&mut servers, default, notes);
    for server in servers.iter().filter(|server| server.hosts.is_empty()) {
        notes.skip(server.directive, "it has no name of its own, and is not the default");
    }
    Ok(servers)
}

/// The addresses of every server that forwards, or of the first server if none does.
fn common_addresses(servers: &[Server<'_>]) -> Result<IndexSet<String>> {
    let mut forwarding = servers.iter().filter(|server| server.forwards && !server.listens.is_empty());
    let first = forwarding.next().or(servers.first());
    let mut common: IndexSet<_> = first.iter().flat_map(|server| server.listens.keys().cloned()).collect();
    for server in forwarding {
        common.retain(|address| server.listens.contains_key(address));
        if common.is_empty() {
            return Err(server.listens[0].error(
                "this server shares no address with the ones above it, and every listener serves every route; \
                 import it from a file of its own, for a Tidegate of its own",
            ));
        }
    }
    Ok(common)
}

/// The socket that would take the connections to `address`, unless only this machine makes them.
fn wildcard_for(address: &str) -> Option<String> {
    let address = address.parse::<SocketAddr>().ok().filter(|address| !address.ip().is_loopback())?;
    Some(format!("{}:{}", if address.is_ipv4() { "0.0.0.0" } else { "[::]" }, address.port()))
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

/// On each address the default is the server marked so, or else the first. Where addresses disagree,
/// one that forwards nothing is safe on all. `None` if the default would get another server's requests.
fn default_position(
    servers: &[Server<'_>],
    addresses: &IndexSet<String>,
    notes: &Notes,
) -> Result<Option<usize>> {
    let default_on = |address: &String| {
        let listens =
            || (0..).zip(servers).filter_map(|(at, server)| Some((at, *server.listens.get(address)?)));
        listens()
            .find(|(_, listen)| listen.has("default_server") || listen.has("default"))
            .or(listens().next())
    };
    let defaults: Vec<(usize, _)> = addresses.iter().filter_map(default_on).collect();
    if let Some((refusing, _)) = defaults.iter().find(|(at, _)| !servers[*at].forwards) {
        return Ok(Some(*refusing));
    }
    let Some(&(default, _)) = defaults.first() else { return Ok(None) };
    if let Some((_, listen)) = defaults.iter().find(|(other, _)| *other != default) {
        return Err(
            listen.error("another address has another default server; mark one `default_server` on all")
        );
    }
    let others = (0..).zip(servers).filter(|(at, _)| *at != default);
    let Some(lost) = others.filter_map(|(_, server)| server.lost_name).next() else {
        return Ok(Some(default));
    };
    notes.add(lost, "its requests would reach the default server, so hosts that no route names get 501");
    Ok(None)
}

/// Leaves each host to the first server that names it, and all other hosts to the default.
fn assign_hosts(servers: &mut [Server<'_>], default: Option<usize>, notes: &Notes) {
    const WHY: &str = "which an earlier server has; routes do not depend on the port";
    let mut taken = HashSet::new();
    for server in servers.iter_mut() {
        let repeated = server.hosts.extract_if(.., |host| !taken.insert(host.clone()));
        for host in repeated.flatten() {
            notes.add(server.directive, format!("not carried over for {host}, {WHY}"));
        }
    }
    if let Some(server) = default.map(|at| &mut servers[at]) {
        // Its names need routes of their own only where a wildcard might take them from it.
        if !taken.iter().flatten().any(|host| host.starts_with('*')) {
            server.hosts.clear();
        }
        server.hosts.push(None);
    }
}

/// The hosts of a server, and its last `server_name` with a name that is lost.
fn hosts<'a>(scope: &Scope<'a>, notes: &Notes) -> (Vec<Option<String>>, Option<&'a Directive>) {
    let (mut hosts, mut lost) = (Vec::new(), None);
    for &directive in scope.own("server_name") {
        for name in directive.args.iter().filter(|name| *name != "_") {
            let name = name.trim_end_matches('.').to_lowercase();
            let spellings = match name.strip_prefix('.') {
                Some(domain) => vec![domain.into(), format!("*{name}")],
                None => vec![name],
            };
            for host in spellings {
                match notes.or_skip(directive, yaml::verify_route([("host", host.as_str().into())])) {
                    Some(()) => hosts.push(Some(host)),
                    None => lost = Some(directive),
                }
            }
        }
    }
    (hosts, lost)
}
