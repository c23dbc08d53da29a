//! The `routes` section.

use std::collections::HashMap;

use http::{Method, StatusCode};

use super::limit::Limits;
use super::names;
use super::response::header_edits;
use super::upstream::Upstreams;
use super::{pattern, route_limits};
use crate::config::error::Result;
use crate::config::units::parse_size;
use crate::config::vocabulary::ROUTE;
use crate::config::yaml::{Fields, Node};
use crate::config::{
    HeaderEdits, HostPattern, MAX_NAME_LENGTH, PathPattern, Route, Segment, Target, fits_a_name,
};

pub fn routes(list: &Node, limits: &mut Limits<'_>, upstreams: &mut Upstreams<'_>) -> Result<Vec<Route>> {
    let mut routes = list.one_or_more(|node| route(node.fields(&ROUTE)?, limits, upstreams))?;
    refuse_ties(&routes, list.items())?;
    name_uniquely(&mut routes, list.items())?;
    Ok(routes)
}

fn route(fields: Fields<'_>, limits: &mut Limits<'_>, upstreams: &mut Upstreams<'_>) -> Result<Route> {
    let route = Route {
        name: fields.or("name", String::new(), |node| names::checked(node.text()?, node))?,
        host: fields.or("host", HostPattern::Any, |node| node.parsed(pattern::host))?,
        path: pattern::path(fields)?,
        methods: fields.or("methods", Vec::new(), |list| list.one_or_more(pattern::method))?,
        target: upstreams.target(fields, StatusCode::OK)?,
        limits: route_limits::read(fields, limits)?,
        strip_prefix: fields.flag("strip_prefix")?,
        request_headers: fields.or("request_headers", HeaderEdits::default(), header_edits)?,
        response_headers: fields.or("response_headers", HeaderEdits::default(), header_edits)?,
        max_body: fields.read_enabled("max_body", |node| node.parsed(parse_size))?,
    };
    if matches!(route.target, Target::Respond(_)) {
        fields.forbid(
            &["strip_prefix", "request_headers"],
            "with `respond`, which forwards nothing; remove it",
        )?;
    }
    if matches!(&route.path, PathPattern::Prefix(path) | PathPattern::Exact(path) if path.is_empty()) {
        fields.forbid(&["strip_prefix"], "on the path /; set `path` to the prefix")?;
    }
    Ok(route)
}

#[derive(PartialEq, Eq, Hash)]
enum PathIdentity<'a> {
    Prefix(&'a [Segment]),
    Exact(&'a [Segment]),
    Regex(&'a str),
}

/// Two routes tie when host and path are alike, and both take every method or both name one.
fn refuse_ties(routes: &[Route], nodes: &[Node]) -> Result<()> {
    let mut claimed = HashMap::new();
    for (index, (route, node)) in routes.iter().zip(nodes).enumerate() {
        let every_method = route.methods.is_empty().then_some(None);
        let implied_head = route.methods.contains(&Method::GET).then_some(&Method::HEAD);
        for method in route.methods.iter().chain(implied_head).map(Some).chain(every_method) {
            let path = match &route.path {
                PathPattern::Prefix(segments) => PathIdentity::Prefix(segments),
                PathPattern::Exact(segments) => PathIdentity::Exact(segments),
                PathPattern::Regex(regex) => PathIdentity::Regex(regex.as_str()),
            };
            let first = *claimed.entry((&route.host, path, method)).or_insert(index);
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
    let mut taken = HashMap::new();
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
