//! What listeners that decide for another proxy mean for the rest of the file.
//!
//! A decider sees only a request's head, and Envoy's sees only descriptors. A limit that no listener
//! could enforce protects nothing and gives no sign of it, so that is reported here.

use std::fmt::{self, Formatter};

use super::prose::joined;
use crate::config::declare::*;
use crate::config::model::{ANY_DOMAIN, Attribute, Condition, Config, Dialect, Guard, Limit, Listener};
use crate::config::yaml;

const NEEDS_MORE: &str = "needs the request's body or its response";

pub fn forwards(listen: &[Listener]) -> bool {
    listen.iter().any(|listener| listener.decide.is_none())
}

fn decides_over_http(listen: &[Listener]) -> bool {
    listen.iter().any(|listener| matches!(listener.decide, Some(Dialect::ForwardAuth | Dialect::Nginx)))
}

/// With no `routes`, one route takes every request if a limit has `all_routes`.
pub fn unwritten_routes(has_limits: bool) -> Result<Vec<Node>> {
    has_limits.then(|| yaml::parse("{}")).into_iter().collect()
}

/// A limit reads either a descriptor or a request, never some of each.
pub fn check_limit(limit: &Limit, node: &Node) -> Result<()> {
    let read = limit.key.iter().chain(limit.tests().map(|test| &test.attribute));
    let mut read = read.filter(|attribute| **attribute != Attribute::Global);
    if limit.domain.is_none() {
        node.get("replaces").map_or(Ok(()), |node| node.forbid("without `domain`; use `unless`"))?;
        return refuse_entries(read, node);
    }
    if let Some(other) = read.find(|attribute| !attribute.is_in_descriptor()) {
        return Err(node.error(format!(
            "with `domain` it sees only Envoy's descriptors, and not `{other}`; use entry:NAME in `key` and in conditions"
        )));
    }
    if limit.needs_body_or_response() {
        return Err(node.error(format!("{NEEDS_MORE}, which Envoy does not send; remove `domain`")));
    }
    let mut members = limit.overrides.iter().flat_map(|plan| &plan.members).chain([&limit.exempt]);
    if members.any(|members| !members.ips.is_empty()) {
        return Err(node.error("`ips` has no effect with `domain`; use a condition on entry:remote_address"));
    }
    let mut ineffective =
        ["all_routes", "max_wait", "on_limit", "on_missing_key"].into_iter().flat_map(|key| node.get(key));
    ineffective.try_for_each(|node| node.forbid("with `domain`; remove it"))
}

pub fn check_replaced(limit: &Limit, replaced: &Limit, node: &Node) -> Result<()> {
    let domains = [&limit.domain, &replaced.domain].map(Option::as_deref);
    let can_meet = domains[1].is_some() && (domains[0] == domains[1] || domains.contains(&Some(ANY_DOMAIN)));
    match can_meet && limit.name != replaced.name {
        true => Ok(()),
        false => Err(node.error("must name another limit with the same `domain`")),
    }
}

fn refuse_entries<'a>(mut read: impl Iterator<Item = &'a Attribute>, node: &Node) -> Result<()> {
    read.find(|attribute| attribute.is_in_descriptor()).map_or(Ok(()), |attribute| {
        Err(node.error(format!("only a limit with `domain` can read `{attribute}`, which Envoy sends")))
    })
}

/// Fails on what the listeners cannot enforce, and warns of what none of them uses.
pub fn check_reach(config: &Config, root: &Node, warnings: &mut Vec<ConfigError>) -> Result<()> {
    let (limit_nodes, route_nodes) = (root.get("limits"), root.get("routes"));
    let limits = config.limits.iter().zip(limit_nodes.map_or(Ok(&[][..]), Node::entries)?);
    let has_envoy = config.listen.iter().any(|listener| listener.decide == Some(Dialect::Envoy));
    for (index, (limit, node)) in limits.enumerate() {
        if limit.domain.is_some() && !has_envoy {
            warnings.push(node.error("no listener uses this limit; add one with `decide: envoy`"));
        }
        if !forwards(&config.listen) && limit.needs_body_or_response() && is_on_a_route(config, index) {
            return Err(node.error(format!(
                "{NEEDS_MORE}, which a listener with `decide` never sees; remove it, or add a listener that forwards"
            )));
        }
    }
    if !forwards(&config.listen)
        && let Some(field) = config.attributes.iter().find(|attribute| attribute.is_in_body())
    {
        let why = format!("`{field}` needs the request's body, which a listener with `decide` never sees");
        return Err(root.get("listen").unwrap_or(root).error(why));
    }
    let access = root.get("deny").or(root.get("allow"));
    refuse_entries(config.access.tests().map(|test| &test.attribute), access.unwrap_or(root))?;
    let with_domain =
        Vec::from_iter(config.limits.iter().filter(|it| it.domain.is_some()).map(|it| &*it.name));
    for (route, node) in config.routes.iter().zip(route_nodes.map_or(&[][..], Node::items)) {
        let listed = node.get("limits").map_or(&[][..], Node::items).iter();
        for name in listed.filter(|name| name.text().is_ok_and(|name| with_domain.contains(&name))) {
            warnings.push(name.error("has no effect on a route, as it has a `domain`"));
        }
        refuse_entries(route.guard.tests().chain(route.access.tests()).map(|test| &test.attribute), node)?;
    }
    if decides_over_http(&config.listen) {
        warn_of_undecidable(config, root, warnings);
    }
    if !forwards(&config.listen) && !decides_over_http(&config.listen) {
        let warning = "has no effect, as Envoy asks only about limits with `domain`";
        warnings.extend(route_nodes.into_iter().chain(access).map(|node| node.error(warning)));
    }
    let is_exposed = |it: &Listener| it.decide.is_some() && !it.address.ip().to_canonical().is_loopback();
    if config.clients.trusted_proxies.is_empty() && config.listen.iter().any(is_exposed) {
        let warning = "with no `trusted_proxies`, a listener with `decide` answers only this machine";
        warnings.push(root.get("listen").unwrap_or(root).error(warning));
    }
    Ok(())
}

/// A question has no body, and its answer cannot carry a caller's usage. Either need gets it a 403.
fn warn_of_undecidable(config: &Config, root: &Node, warnings: &mut Vec<ConfigError>) {
    const NO_BODY: &str =
        "a listener with `decide` never sees the body, so a question whose answer depends on this gets 403";
    const NO_QUOTA: &str =
        "a listener with `decide` cannot serve this, so a question about this route gets 403";
    let testing_body = |node: &Node, guard: &Guard, keys: [&str; 2]| {
        let conditions = keys.into_iter().zip([&guard.when, &guard.unless]);
        let testing = conditions.filter(|(_, condition)| {
            condition.iter().flat_map(Condition::tests).any(|test| test.attribute.is_in_body())
        });
        Vec::from_iter(testing.filter_map(|(key, _)| Some(node.get(key)?.error(NO_BODY))))
    };
    warnings.extend(testing_body(root, &config.access, ["allow", "deny"]));
    for (route, node) in config.routes.iter().zip(root.get("routes").map_or(&[][..], Node::items)) {
        warnings.extend(testing_body(node, &route.guard, ["when", "unless"]));
        warnings.extend(testing_body(node, &route.access, ["allow", "deny"]));
        warnings.extend(node.get("quota").map(|quota| quota.error(NO_QUOTA)));
    }
}

fn is_on_a_route(config: &Config, limit: usize) -> bool {
    config.routes.iter().flat_map(|route| &route.limits).any(|used| used.limit == limit)
}

/// Ends the sentence about a listener.
pub fn purpose(listener: &Listener) -> &'static str {
    match listener.decide {
        None => "",
        Some(Dialect::ForwardAuth) => ", to decide for Traefik or Caddy",
        Some(Dialect::Nginx) => ", to decide for nginx",
        Some(Dialect::Envoy) => ", to decide for Envoy",
    }
}

pub fn describe_limit(f: &mut Formatter<'_>, config: &Config, limit: &Limit) -> fmt::Result {
    if let Some(domain) = &limit.domain {
        let place = if domain == ANY_DOMAIN { "every domain" } else { &format!("the domain {domain}") };
        writeln!(f, "    It counts Envoy's descriptors that have its key, in {place}.")?;
    } else if limit.needs_body_or_response() && decides_over_http(&config.listen) {
        writeln!(f, "    It {NEEDS_MORE}, so it is left out of decisions for another proxy.")?;
    }
    if !limit.replaces.is_empty() {
        let names = joined(limit.replaces.iter().map(|&other| &config.limits[other].name), " and ");
        writeln!(f, "    A call that it applies to is not counted by {names}.")?;
    }
    Ok(())
}
