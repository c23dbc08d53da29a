//! Which `server` blocks are kept, and the hosts that each answers for.
//!
//! nginx picks a server by port and then by name. Tidegate has one table of routes for all its
//! listeners, so two servers cannot share a name and only one can be the default.

use std::collections::HashSet;

use super::notes::Notes;
use super::scope::Scope;
use super::syntax::Directive;
use super::yaml;

pub struct Server<'a> {
    pub directive: &'a Directive,
    pub scope: Scope<'a>,
    /// `None` stands for every host that no other server has.
    pub hosts: Vec<Option<String>>,
}

impl Server<'_> {
    /// The value of `$server_name`.
    pub fn name(&self) -> &str {
        self.scope.get("server_name").map_or("", |names| names.arg(0))
    }

    fn addresses(&self) -> HashSet<&str> {
        self.scope.own("listen").iter().map(|listen| listen.arg(0)).collect()
    }
}

pub fn select<'a>(http: &Scope<'a>, notes: &Notes) -> Vec<Server<'a>> {
    let all = http.own("server").iter().map(|&directive| {
        let scope = http.inside(directive);
        Server { directive, hosts: hosts(&scope, notes), scope }
    });
    let mut servers: Vec<_> = all.filter(|server| !only_redirects(server, notes)).collect();

    let default = default_position(&servers);
    assign_hosts(&mut servers, default, notes);
    for server in servers.extract_if(.., |server| server.hosts.is_empty()) {
        notes.left_out(server.directive, "it has no name of its own, and another server is the default");
    }
    for server in servers.iter().filter(|server| server.addresses() != servers[0].addresses()) {
        notes.add(
            server.directive,
            "it listens apart from the first server, but every route is now SERVED ON EVERY LISTENER",
        );
    }
    servers
}

/// The server marked as the default, else a nameless one that is the first on a port, else the first.
fn default_position(servers: &[Server<'_>]) -> usize {
    let is_marked = |server: &Server<'_>| {
        server.scope.own("listen").iter().any(|listen| listen.has("default_server") || listen.has("default"))
    };
    let mut seen = HashSet::new();
    let nameless_on_own_port = servers.iter().position(|server| {
        let before = seen.len();
        seen.extend(server.addresses());
        server.hosts.is_empty() && seen.len() > before
    });
    servers.iter().position(is_marked).or(nameless_on_own_port).unwrap_or(0)
}

/// Leaves each host to the first server that names it, and all other hosts to the default.
fn assign_hosts(servers: &mut [Server<'_>], default: usize, notes: &Notes) {
    const WHY: &str = "which an earlier server has; routes do not depend on the port";
    let mut taken = HashSet::new();
    for server in servers.iter_mut() {
        let repeated = server.hosts.extract_if(.., |host| !taken.insert(host.clone()));
        for host in repeated.flatten() {
            notes.add(server.directive, format!("not carried over for {host}, {WHY}"));
        }
    }
    if let Some(server) = servers.get_mut(default) {
        // Its names need routes of their own only where a wildcard might take them from it.
        if !taken.iter().flatten().any(|host| host.starts_with('*')) {
            server.hosts.clear();
        }
        server.hosts.push(None);
    }
}

/// Such a server is left out with its listeners, or port 80 would serve what it used to redirect.
fn only_redirects(server: &Server<'_>, notes: &Notes) -> bool {
    let scope = match server.scope.own("location") {
        [only] if server.scope.own("return").is_empty() => server.scope.inside(only),
        _ => server.scope.clone(),
    };
    let has_variable = |answer: &Directive| answer.args.iter().any(|arg| arg.contains('$'));
    let Some(redirect) = scope.own("return").first().filter(|answer| has_variable(answer)) else {
        return false;
    };
    notes
        .left_out(redirect, "a response cannot hold variables, so this server and its `listen` are left out");
    true
}

fn hosts(scope: &Scope<'_>, notes: &Notes) -> Vec<Option<String>> {
    let mut hosts = Vec::new();
    for directive in scope.own("server_name") {
        for name in directive.args.iter().filter(|name| !["", "_"].contains(&name.as_str())) {
            let name = name.trim_end_matches('.').to_lowercase();
            let spellings = match name.strip_prefix('.') {
                Some(domain) => vec![domain.into(), format!("*{name}")],
                None => vec![name],
            };
            let usable = spellings.into_iter().filter(|host| {
                notes.keep(directive, yaml::verify_route([("host", host.as_str().into())])).is_some()
            });
            hosts.extend(usable.map(Some));
        }
    }
    hosts
}
