//! The `routes` section.

use std::fmt::{self, Formatter};
use std::mem::discriminant;

use foldhash::HashMap;
use http::{Method, StatusCode};

use super::limit::Limits;
use super::names::name;
use super::pattern::{self, PatternFields};
use super::placeholders;
use super::prose::{fate, joined};
use super::response::{describe_edits, header_edits};
use super::route_limits::{self, RouteLimitFields};
use super::upstream::{TargetFields, Upstreams};
use crate::config::declare::*;
use crate::config::model::{Config, HeaderEdits, MAX_NAME_LENGTH, PathPattern, Route, Target, fits_a_name};
use crate::config::units::parse_size;

section!(RouteFields {
    ..pattern: PatternFields;
    ..target: TargetFields;
    ..limits: RouteLimitFields;
    name: String = name().or_value(String::new()), "For metrics and logs.";
    request_headers: HeaderEdits = header_edits(), "Edits on the way to the upstream.";
    response_headers: HeaderEdits = header_edits(), "Edits on the way to the client.";
    max_body: Option<u64> = parsed(parse_size).or_off(), "The largest request body, such as 10MB.";
});

pub fn routes(nodes: &[Node], limits: &mut Limits, upstreams: &mut Upstreams) -> Result<Vec<Route>> {
    let mapping = RouteFields::mapping();
    let routes = nodes.iter().map(|node| route(&mapping.read(node)?, limits, upstreams));
    let mut routes: Vec<_> = routes.collect::<Result<_>>()?;
    refuse_ties(&routes, nodes)?;
    name_uniquely(&mut routes, nodes)?;
    Ok(routes)
}

fn route(fields: &RouteFields, limits: &mut Limits, upstreams: &mut Upstreams) -> Result<Route> {
    let (pattern, target) = (&fields.pattern, upstreams.target(&fields.target, StatusCode::OK)?);
    if matches!(target, Target::Respond(_)) {
        forbid(
            &[&pattern.strip_prefix, &fields.request_headers],
            "with `respond`, which forwards nothing; remove it",
        )?;
    }
    let route = Route {
        name: fields.name.get()?,
        host: pattern.host.get()?,
        strip_prefix: pattern.strip_prefix.get()?,
        path: pattern::path(pattern)?,
        methods: pattern.methods.get()?,
        target,
        limits: route_limits::read(&fields.limits, limits)?,
        request_headers: fields.request_headers.get()?,
        response_headers: fields.response_headers.get()?,
        max_body: fields.max_body.get()?,
        placeholders: Vec::new(),
    };
    let placeholders = placeholders::of(&route, &limits.all, &upstreams.all);
    Ok(Route { placeholders: placeholders.map_err(|why| fields.response_headers.error(why))?, ..route })
}

/// Two routes tie when host and path are alike, and both take every method or both name one.
fn refuse_ties(routes: &[Route], nodes: &[Node]) -> Result<()> {
    let mut claimed = HashMap::default();
    for (index, (route, node)) in routes.iter().zip(nodes).enumerate() {
        let path = match &route.path {
            PathPattern::Prefix(segments) | PathPattern::Exact(segments) => (&segments[..], ""),
            PathPattern::Regex(regex) => (&[][..], regex.as_str()),
        };
        let every_method = route.methods.is_empty().then_some(None);
        let implied_head = route.methods.contains(&Method::GET).then_some(&Method::HEAD);
        for method in route.methods.iter().chain(implied_head).map(Some).chain(every_method) {
            let first =
                *claimed.entry((&route.host, discriminant(&route.path), path, method)).or_insert(index);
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
        (name, 1) => name.clone(),
        (name, cost) => format!("{name} (cost {cost})"),
    });
    let limits = if route.limits.is_empty() { "no limit".into() } else { joined(costs, ", ") };
    writeln!(f, "  {name}{pattern} {}, under {limits}.", fate(config, &route.target))?;
    if route.strip_prefix {
        writeln!(f, "    The prefix is stripped.")?;
    }
    if let Some(bytes) = route.max_body {
        writeln!(f, "    A body over {bytes} bytes gets 413.")?;
    }
    if !route.placeholders.is_empty() {
        writeln!(f, "    Its templates use {}.", joined(&route.placeholders, ", "))?;
    }
    describe_edits(f, "request", &route.request_headers)?;
    describe_edits(f, "response", &route.response_headers)
}
