//! Which `server` blocks are kept, and the hosts that each answers for.
//!
//! nginx picks a server by address, port and name. A route can test the port and the name, but not
//! the address. So that no server is reached on an address that was not its own, each port keeps only
//! the addresses that all its forwarding servers listen on.

use std::collections::HashSet;
use std::net::SocketAddr;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::directive::{Directive, PASSES};
use super::hosts::{self, Host};
use super::notes::Notes;
use super::scope::Scope;

/// A `server` block on one of its ports.
#[derive(Clone)]
pub struct Server<'a> {
    pub directive: &'a Directive,
    pub scope: Scope<'a>,
    pub port: String,
    pub hosts: Vec<Host>,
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
        let (hosts, lost_name) = hosts::of_server(&scope, notes);
        Self {
            directive,
            scope,
            port: String::new(),
            hosts,
            listens,
            lacks_a_listener: false,
            forwards: forwards(directive),
            lost_name,
        }
    }
}

fn forwards(directive: &Directive) -> bool {
    PASSES.contains(&directive.name.as_str()) || directive.block.iter().any(forwards)
}

/// The servers that are kept. On a port where none has [`Host::Any`], hosts that no server names are to be refused.
pub fn select<'a>(http: &Scope<'a>, notes: &Notes) -> Result<Vec<Server<'a>>> {
    let mut by_port: IndexMap<String, Vec<Server>> = IndexMap::new();
    for server in http.own("server").iter().map(|server| Server::new(server, http, notes)) {
        for port in server.listens.keys().map(|address| port_of(address)).collect::<IndexSet<_>>() {
            let mut on_port = Server { port: port.into(), ..server.clone() };
            on_port.listens.retain(|address, _| port_of(address) == port);
            by_port.entry(port.into()).or_default().push(on_port);
        }
    }
    let kept = by_port.into_values().map(|servers| select_on_port(servers, notes));
    Ok(kept.collect::<Result<Vec<_>>>()?.concat())
}

pub fn port_of(address: &str) -> &str {
    address.rsplit(':').next().unwrap_or_default()
}

fn select_on_port<'a>(mut servers: Vec<Server<'a>>, notes: &Notes) -> Result<Vec<Server<'a>>> {
    let addresses = common_addresses(&servers)?;
    for server in &mut servers {
        for (address, listen) in server.listens.extract_if(.., |address, _| !addresses.contains(address)) {
            if let Some(wildcard) = wildcard_for(&address).filter(|wildcard| addresses.contains(wildcard)) {
                return Err(listen.error(format!("its requests would go to the servers on {wildcard}")));
            }
            notes.skip(
                listen,
                "routes cannot depend on the address, and another server on this port lacks this one",
            );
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
                "this server shares no address with those above it on its port, and routes cannot depend on the address; \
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
    const WHY: &str = "which an earlier server on the port has";
    let has_wildcards = servers.iter().flat_map(|server| &server.hosts).any(Host::is_wildcard);
    let mut taken = HashSet::new();
    for server in servers.iter_mut() {
        let repeated = server.hosts.extract_if(.., |host| !taken.insert(host.as_str().to_owned()));
        for host in repeated {
            notes.add(server.directive, format!("not carried over for {}, {WHY}", host.as_str()));
        }
    }
    if let Some(server) = default.map(|at| &mut servers[at]) {
        // Its names need routes of their own only where a wildcard might take them from it.
        if !has_wildcards {
            server.hosts.clear();
        }
        server.hosts.push(Host::Any);
    }
}
