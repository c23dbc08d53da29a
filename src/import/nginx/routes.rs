//! The routes of each server: one for each way through it, under each of its hosts.
//!
//! All are patterns with `case_sensitive`, which are tried in order on the path that nginx saw.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;
use indexmap::IndexMap;
use serde_yaml::Value;

use super::action::Action;
use super::condition::{Condition, Expected, Test};
use super::hosts::Host;
use super::listeners::Listeners;
use super::locations::Location;
use super::notes::Notes;
use super::pattern::Pattern;
use super::request::{Request, Site};
use super::servers::Server;
use super::upstreams::Upstreams;
use super::zones::Zones;
use super::{phases, ways};
use crate::import::yaml::{self, Definitions};

/// Each `if` and each table can double the ways through a server.
const MOST_WAYS: usize = 20_000;

struct Route {
    host: Host,
    /// `None` for every path.
    pattern: Option<Pattern>,
    when: Value,
    action: Rc<Action>,
}

pub struct Routes<'a> {
    all: Vec<Route>,
    /// Whether any stands for a location or a `return`, and does what it did.
    pub any_carried_over: bool,
    pub upstreams: Upstreams<'a>,
    listeners: &'a Listeners,
    file_server: Option<&'a str>,
    notes: &'a Notes,
}

impl<'a> Routes<'a> {
    pub fn new(
        servers: &[Server<'a>],
        upstreams: Upstreams<'a>,
        listeners: &'a Listeners,
        file_server: Option<&'a str>,
        notes: &'a Notes,
    ) -> Result<Self> {
        let mut routes =
            Self { all: Vec::new(), any_carried_over: false, upstreams, listeners, file_server, notes };
        let mut by_block: IndexMap<_, Vec<_>> = IndexMap::new();
        for server in servers
            .iter()
            .filter(|server| !server.hosts.is_empty() && listeners.ports().contains(&server.port))
        {
            by_block.entry(std::ptr::from_ref(server.directive)).or_default().push(server);
        }
        by_block.values().try_for_each(|on_ports| routes.add_server(on_ports))?;
        let has_default = |port: &String| {
            servers.iter().any(|server| server.port == *port && server.hosts.contains(&Host::Any))
        };
        let without_default: Vec<_> =
            listeners.ports().into_iter().filter(|port| !has_default(port)).collect();
        if !without_default.is_empty() {
            let closed = (Condition::default(), Rc::new(Action::closed()));
            routes.add_host(&Host::Any, without_default, &[closed]);
        }
        routes.all.sort_by_key(|route| route.host.rank());
        Ok(routes)
    }

    /// `on_ports` are one `server` block, once for each of its ports.
    fn add_server(&mut self, on_ports: &[&Server<'a>]) -> Result<()> {
        let (Server { directive, scope, .. }, notes) = (on_ports[0], self.notes);
        let ports: Vec<_> = on_ports.iter().map(|server| server.port.clone()).collect();
        let site =
            Site { scope, ports: &ports, listeners: self.listeners, file_server: self.file_server, notes };
        let root = Location::root(directive, scope, notes);
        let entries = root.entries();
        let lacks_a_listener = on_ports.iter().any(|server| server.lacks_a_listener);
        let ways = ways::explore(MOST_WAYS, |way| {
            let action = phases::serve(&entries, &mut self.upstreams, &mut Request::new(&site, way));
            if lacks_a_listener && action.as_ref().is_some_and(|action| action.own_status() < Some(300)) {
                notes.close(directive, "its answer would be served on an address that it lacks");
                return Rc::new(Action::closed());
            }
            Rc::new(action.unwrap_or_else(Action::closed))
        });
        let ways =
            ways.ok_or_else(|| directive.error(format!("its conditions need over {MOST_WAYS} routes")))?;
        self.any_carried_over |=
            ways.iter().any(|(_, action)| !matches!(action.own_status(), Some(404 | 501)));

        let mut ports_by_host: IndexMap<&str, (&Host, Vec<String>)> = IndexMap::new();
        for (host, server) in
            on_ports.iter().flat_map(|server| server.hosts.iter().map(move |host| (host, server)))
        {
            ports_by_host.entry(host.as_str()).or_insert((host, Vec::new())).1.push(server.port.clone());
        }
        ports_by_host.into_values().for_each(|(host, ports)| self.add_host(host, ports, &ways));
        Ok(())
    }

    fn add_host(&mut self, host: &Host, ports: Vec<String>, ways: &[(Condition, Rc<Action>)]) {
        let mut tests = Vec::from_iter(
            (ports.len() < self.listeners.ports().len()).then(|| Test::new("port", Expected::OneOf(ports))),
        );
        if let Host::Matching(pattern) = host {
            tests.push(Test::new("host", Expected::Matches(pattern.clone())));
        }
        let (first, mut taken) = (self.all.len(), HashSet::new());
        for (condition, action) in ways {
            let mut own = condition.clone();
            if tests.iter().all(|test| own.add(test.clone())) {
                let (pattern, when) = own.into_route(action.groups_of.as_ref());
                let source = pattern.as_ref().map(|pattern| pattern.source.clone());
                if !taken.contains(&(source.clone(), yaml::map::<&str>([])))
                    && taken.insert((source, when.clone()))
                {
                    self.all.push(Route { host: host.clone(), pattern, when, action: action.clone() });
                }
            }
            if *condition == Condition::default() {
                break;
            }
        }
        // A plain `/` is tried after every pattern, so it can stand only at the end of its host's routes.
        let is_last = !matches!(host, Host::Matching(_));
        let before_plain =
            self.all[first..].iter_mut().rev().skip_while(|route| is_last && route.pattern.is_none());
        before_plain.for_each(|route| _ = route.pattern.get_or_insert_with(|| Pattern::prefix("/")));
    }

    /// How many routes answer 501.
    pub fn closed(&self) -> usize {
        self.all.iter().filter(|route| *route.action == Action::closed()).count()
    }

    /// The limits, and the routes that name them.
    pub fn to_yaml(&self) -> (Definitions, Vec<Value>) {
        let name = |(index, route): (usize, &Route)| {
            let source = route.pattern.as_ref().map_or("/", |pattern| &pattern.source);
            let legible = source.chars().filter(|c| c.is_ascii_alphanumeric() || "/-_".contains(*c)).take(60);
            format!("{} #{}", String::from_iter(legible), index + 1).trim().to_owned()
        };
        let names = self.all.iter().enumerate().map(name);
        let charges: Vec<_> =
            names.zip(&self.all).map(|(name, route)| (name, &route.action.charges[..])).collect();
        let zones = Zones::new(&charges);
        let routes = self.all.iter().zip(zones.by_route).enumerate().map(|(index, (route, limits))| {
            let host = if let Host::Named(name) = &route.host { name.as_str().into() } else { Value::Null };
            let name = zones.named_routes.contains(&index).then(|| charges[index].0.as_str());
            let regex = route.pattern.as_ref().map(|pattern| pattern.source.as_str());
            let keys = [
                ("name", yaml::optional(name)),
                ("host", host),
                regex.map_or(("path", "/".into()), |regex| ("path_regex", regex.into())),
                ("case_sensitive", yaml::optional(regex.map(|_| true))),
                ("when", route.when.clone()),
                ("limits", limits.into()),
            ];
            yaml::map(keys.into_iter().chain(route.action.keys.iter().cloned()))
        });
        let routes = routes.collect();
        (zones.limits, routes)
    }
}
