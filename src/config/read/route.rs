//! The `routes` section.

use std::collections::{HashMap, HashSet};

use http::{Method, StatusCode};

use super::limit::Limits;
use super::names::{self, MAX_NAME_LENGTH};
use super::pattern;
use super::response::header_edits;
use super::upstream::Upstreams;
use crate::config::error::Result;
use crate::config::units::parse_size;
use crate::config::vocabulary::ROUTE;
use crate::config::yaml::{Fields, Node};
use crate::config::{
    Budget, Charge, HeaderEdits, HostPattern, Limit, MAX_LIMITS_PER_ROUTE, MAX_LOG_COST, MAX_PERMITS,
    PathPattern, Route, Segment, Target,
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
        limits: charges(fields, limits)?,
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

fn charges(route: Fields<'_>, limits: &mut Limits<'_>) -> Result<Vec<Charge>> {
    let mut listed = HashSet::new();
    let mut indices = route.list("limits", |node| {
        let name = node.text().map_err(|_| {
            node.error("expected a limit's name; define the limit under the top-level `limits`")
        })?;
        match limits.names.refer(name, node)? {
            index if listed.insert(index) => Ok(index),
            _ => Err(node.error("this limit is listed twice; use `cost` to charge more")),
        }
    })?;
    indices.extend(limits.on_all_routes.iter().filter(|index| !listed.contains(index)));

    let at = route.get("limits").unwrap_or(route.node);
    if indices.len() > MAX_LIMITS_PER_ROUTE {
        return Err(at.error(format!(
            "a route takes at most {MAX_LIMITS_PER_ROUTE} limits, counting those with `all_routes`"
        )));
    }
    let mut queues = indices
        .iter()
        .map(|&index| &limits.all[index])
        .filter(|limit| is_rate(limit) && !limit.policy.shadow && !limit.policy.max_wait.is_zero());
    if let (Some(first), Some(second)) = (queues.next(), queues.next()) {
        return Err(at.error(format!(
            "`{}` and `{}` both queue, and a request can wait for only one; set `max_wait: 0s` on the other",
            first.name, second.name
        )));
    }
    let mut charges: Vec<_> = indices.into_iter().map(|limit| Charge { limit, cost: 1 }).collect();
    route.read("cost", |node| set_costs(node, &mut charges, limits))?;
    Ok(charges)
}

fn is_rate(limit: &Limit) -> bool {
    !matches!(limit.budget, Budget::Concurrency(_))
}

fn set_costs(node: &Node, charges: &mut [Charge], limits: &mut Limits<'_>) -> Result<()> {
    if !node.is_map() {
        let mut priced = charges.iter_mut().filter(|charge| is_rate(&limits.all[charge.limit])).peekable();
        if priced.peek().is_none() {
            return Err(node.error("has no effect, as this route has no rate limit; add one to `limits`"));
        }
        return priced
            .try_for_each(|charge| cost(node, &limits.all[charge.limit]).map(|cost| charge.cost = cost));
    }
    for entry in node.entries()? {
        let index = limits.names.refer(entry.key(), entry)?;
        let charge = charges.iter_mut().find(|charge| charge.limit == index);
        let charge = charge.ok_or_else(|| {
            entry.error("has no effect, as this limit is not on the route; add it to `limits`")
        })?;
        if !is_rate(&limits.all[index]) {
            return Err(entry
                .error("has no effect on a concurrency limit, where a request takes one slot; remove it"));
        }
        charge.cost = cost(entry, &limits.all[index])?;
    }
    Ok(())
}

fn cost(node: &Node, limit: &Limit) -> Result<u64> {
    let cost = node.number(1, MAX_PERMITS)?;
    if matches!(limit.budget, Budget::SlidingLog(_)) && cost > MAX_LOG_COST {
        return Err(node.error(format!(
            "a sliding_log takes a cost of at most {MAX_LOG_COST}; use sliding_window for `{}`",
            limit.name
        )));
    }
    let plans = limit.overrides.iter().map(|plan| (Some(&plan.name), &plan.budget));
    // A budget of nothing is meant to refuse everything.
    let too_small = [(None, &limit.budget)]
        .into_iter()
        .chain(plans)
        .find(|(_, budget)| (1..cost).contains(&budget.capacity()));
    let Some((plan, budget)) = too_small else {
        return Ok(cost);
    };
    let plan = plan.map(|name| format!("plan `{name}` of ")).unwrap_or_default();
    let knob = if matches!(budget, Budget::TokenBucket { .. } | Budget::LeakyBucket { .. }) {
        "burst"
    } else {
        "rate"
    };
    Err(node.error(format!(
        "{cost} can never fit, as {plan}`{}` holds at most {}; lower the cost or raise its `{knob}`",
        limit.name,
        budget.capacity()
    )))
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
                return Err(node.error(format!("ties with the route on line {}: both match the same {which}; merge them, or change `host`, `path` or `methods`", nodes[first].line())));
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
        route.name = matched.chars().filter(|&c| names::fits_a_name(c)).take(MAX_NAME_LENGTH).collect();
        while taken.insert(route.name.clone(), 0).is_some() {
            route.name += &format!(" #{}", index + 1);
        }
    }
    Ok(())
}
