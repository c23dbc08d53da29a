//! The `routes` section.

use std::fmt::{self, Formatter};

use foldhash::HashMap;
use http::{HeaderValue, Method, StatusCode};

use super::condition::{AccessFields, GuardFields, describe_access};
use super::contradiction::never_on_route;
use super::limit::Limits;
use super::mentions::Mentions;
use super::names::name;
use super::pattern::{self, PatternFields};
use super::placeholders;
use super::prose::{fate, joined};
use super::response::{describe_edits, header_edits, location_rewrites};
use super::route_limits::{self, RouteLimitFields};
use super::upstream::{TargetFields, Upstreams};
use crate::config::declare::*;
use crate::config::model::{
    Attribute, Config, HeaderEdits, MAX_NAME_LENGTH, Placeholder, Route, Target, Template, fits_a_name,
};
use crate::config::units::parse_size;

section!(RouteFields {
    ..pattern: PatternFields;
    ..guard: GuardFields;
    ..access: AccessFields;
    ..target: TargetFields;
    ..limits: RouteLimitFields;
    name: String = name().or_value(String::new()), "For metrics and logs.";
    request_headers: HeaderEdits = header_edits(), "Edits on the way to the upstream.";
    response_headers: HeaderEdits = header_edits(), "Edits on the way to the client.";
    rewrite_location: Vec<(String, Template<HeaderValue>)> = location_rewrites(),
        "What replaces each of these beginnings in an upstream's redirects.";
    max_body: Option<u64> = parsed(parse_size).or_off(), "The largest request body, such as 10MB.";
    max_inspected_body: Option<u64> = inspected_size(), "In place of the top level's.";
});

pub fn inspected_size() -> Type<Option<u64>> {
    let size = |text: &str| match parse_size(text)? {
        bytes @ 1..=0x4000_0000 => Ok(bytes),
        _ => Err("is not a size from 1B to 1GiB"),
    };
    parsed(size).optional()
}

/// `forwards` says whether any listener does. If none does, a route needs no target.
pub fn routes(
    nodes: &[Node],
    forwards: bool,
    limits: &mut Limits,
    upstreams: &mut Upstreams,
    mentions: &mut Mentions,
) -> Result<Vec<Route>> {
    let mapping = RouteFields::mapping();
    let routes = nodes.iter().map(|node| route(&mapping.read(node)?, forwards, limits, upstreams, mentions));
    let mut routes: Vec<_> = routes.collect::<Result<_>>()?;
    refuse_ties(&routes, nodes)?;
    name_uniquely(&mut routes, nodes)?;
    refuse_idle_limits(&routes, nodes, limits)?;
    Ok(routes)
}

fn route(
    fields: &RouteFields,
    forwards: bool,
    limits: &mut Limits,
    upstreams: &mut Upstreams,
    mentions: &mut Mentions,
) -> Result<Route> {
    let pattern = &fields.pattern;
    let target = if let Some(told) = route_limits::quota(&fields.limits, limits)? {
        forbid(
            &[&fields.target.upstream, &fields.target.respond],
            "with `quota`, which answers; remove one",
        )?;
        if !forwards {
            let why = "is never served, as every listener has `decide`; add one that has not";
            return Err(fields.limits.quota.error(why));
        }
        Target::Quota(told)
    } else if forwards || TargetFields::names().iter().any(|key| fields.node.get(key).is_some()) {
        upstreams.target(&fields.target, StatusCode::OK)?
    } else {
        forbid(
            &[
                &pattern.strip_prefix,
                &pattern.rewrite,
                &fields.rewrite_location,
                &fields.request_headers,
                &fields.response_headers,
                &fields.max_body,
            ],
            "where every listener has `decide`; set it in the proxy that asks",
        )?;
        Target::Asker
    };
    if let Some(node) = fields.request_headers.written.as_ref().and_then(|edits| edits.get("add_on_success"))
    {
        return Err(node.error("a request has no status; use `add`"));
    }
    let path = pattern::path(pattern)?;
    let route = Route {
        name: fields.name.get()?,
        host: pattern.host.get()?,
        strip_prefix: pattern.strip_prefix.get()?,
        rewrite: pattern::rewrite(pattern, &path)?,
        rewrite_location: fields.rewrite_location.get()?,
        path,
        case_sensitive: pattern.case_sensitive.get()?,
        methods: pattern.methods.get()?,
        guard: fields.guard.read(mentions)?,
        access: fields.access.read(mentions)?,
        target,
        limits: route_limits::read(&fields.limits, limits)?,
        request_headers: fields.request_headers.get()?,
        response_headers: fields.response_headers.get()?,
        max_body: fields.max_body.get()?,
        max_inspected_body: fields.max_inspected_body.get()?,
        placeholders: Vec::new(),
    };
    if route.guard.tests().any(|test| test.attribute == Attribute::Route) {
        return Err(fields.node.error("a route cannot be chosen by `route`; test `path` or `method`"));
    }
    for (guard, written) in [(&route.guard, &fields.guard.when), (&route.access, &fields.access.allow)] {
        if never_on_route(guard, &route) {
            return Err(written.error("can never hold for the `path` and `methods` of this route"));
        }
    }
    let placeholders = placeholders::of(&route, &limits.all, &upstreams.all);
    let placeholders = placeholders.map_err(|why| fields.response_headers.error(why))?;
    if matches!(route.target, Target::Respond(_) | Target::Quota(_)) {
        let key = if fields.limits.quota.written.is_some() { "quota" } else { "respond" };
        let because = &format!("with `{key}`, which forwards nothing; remove it");
        forbid(&[&fields.request_headers, &fields.rewrite_location], because)?;
        if !placeholders.contains(&Placeholder::Rewritten) {
            forbid(&[&pattern.strip_prefix, &pattern.rewrite], because)?;
        }
    }
    for placeholder in &placeholders {
        if let Placeholder::Attribute(attribute) = placeholder {
            mentions.vocabulary.note(attribute, &fields.node);
        }
    }
    Ok(Route { placeholders, ..route })
}

/// Two routes tie when host and path are alike, and both take every method or both name one.
/// Conditions settle a tie.
fn refuse_ties(routes: &[Route], nodes: &[Node]) -> Result<()> {
    let mut claimed = HashMap::default();
    let plain = routes.iter().zip(nodes).enumerate().filter(|(_, (route, _))| route.guard.is_empty());
    for (index, (route, node)) in plain {
        for territory in route.territories() {
            let method = territory.method;
            let first = *claimed.entry(territory).or_insert(index);
            if first != index {
                let which = match method {
                    Some(&Method::HEAD) => "HEAD requests (GET covers HEAD)".into(),
                    Some(method) => format!("{method} requests"),
                    None => "requests".into(),
                };
                return Err(node.error(format!(
                    "ties with the route on line {}: both match the same {which}; \
                     merge them, or change `host`, `path` or `methods`",
                    nodes[first].line()
                )));
            }
        }
    }
    Ok(())
}

/// Fails on a limit whose `when` can hold on none of its routes.
fn refuse_idle_limits(routes: &[Route], nodes: &[Node], limits: &Limits) -> Result<()> {
    for (index, limit) in limits.all.iter().enumerate().filter(|(_, limit)| limit.guard.when.is_some()) {
        let uses = |(route, _): &(&Route, _)| route.limits.iter().any(|used| used.limit == index);
        let mut users = routes.iter().zip(nodes).filter(uses);
        if let Some((_, node)) = users.clone().next()
            && users.all(|(route, _)| never_on_route(&limit.guard, route))
        {
            let name = &limit.name;
            return Err(
                node.error(format!("the `when` of `{name}` can never hold on any route that it limits"))
            );
        }
    }
    Ok(())
}

fn name_uniquely(routes: &mut [Route], nodes: &[Node]) -> Result<()> {
    let mut taken = HashMap::default();
    for (route, node) in routes.iter().zip(nodes).filter(|(route, _)| !route.name.is_empty()) {
        if let Some(line) = taken.insert(route.name.clone(), node.line()) {
            return Err(
                node.error(format!("the route on line {line} is also named `{}`; rename one", route.name))
            );
        }
    }
    for (index, route) in routes.iter_mut().enumerate().filter(|(_, route)| route.name.is_empty()) {
        let matched = route.pattern().to_string();
        route.name = matched.chars().filter(|&c| fits_a_name(c)).take(MAX_NAME_LENGTH).collect();
        while taken.insert(route.name.clone(), 0).is_some() {
            route.name += &format!(" #{}", index + 1);
        }
    }
    Ok(())
}

pub fn describe(f: &mut Formatter<'_>, config: &Config, route: &Route) -> fmt::Result {
    let pattern = route.pattern().to_string();
    let name = if route.name == pattern { String::new() } else { format!("{}: ", route.name) };
    let costs = route.limits.iter().map(|used| match (&config.limits[used.limit].name, used.cost) {
        (name, cost) if cost == 1 || !config.limits[used.limit].measure.is_requests() => name.clone(),
        (name, cost) => format!("{name} (cost {cost})"),
    });
    let limits = if route.limits.is_empty() { "no limit".into() } else { joined(costs, ", ") };
    writeln!(f, "  {name}{pattern} {}, under {limits}.", fate(config, &route.target))?;
    if !route.guard.is_empty() {
        writeln!(f, "    It is taken {}.", route.guard)?;
    }
    describe_access(f, "    ", &route.access)?;
    if route.strip_prefix {
        writeln!(f, "    The prefix is stripped.")?;
    }
    if route.case_sensitive {
        writeln!(f, "    Its path is case-sensitive.")?;
    }
    if let Some(rewrite) = &route.rewrite {
        // A query may hold a credential for the upstream.
        writeln!(f, "    The path becomes {}.", rewrite.written.split('?').next().unwrap_or_default())?;
    }
    for (from, to) in &route.rewrite_location {
        writeln!(f, "    A redirect to {from} goes to {to}.")?;
    }
    if let Some(bytes) = route.max_body {
        writeln!(f, "    A body over {bytes} bytes gets 413.")?;
    }
    if !route.placeholders.is_empty() {
        writeln!(f, "    Its templates use {}.", joined(&route.placeholders, ", "))?;
    }
    if let Some(bytes) = route.max_inspected_body {
        writeln!(f, "    A body that must be inspected gets 413 past {bytes} bytes.")?;
    }
    describe_edits(f, "request", &route.request_headers)?;
    describe_edits(f, "response", &route.response_headers)
}
