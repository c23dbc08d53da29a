//! A route's `limits` and `cost`: what a request on it is charged.

use foldhash::HashSet;

use super::contradiction::are_exclusive;
use super::limit::Limits;
use crate::config::declare::*;
use crate::config::model::{
    Attribute, Budget, Limit, MAX_LIMITS_PER_ROUTE, MAX_LOG_COST, MAX_PERMITS, RouteLimit,
};

section!(RouteLimitFields {
    limits: Vec<Node> = text().list(), "Names of limits. All are charged, or none.";
    cost: Node = either(permits(), permits().by_name()), "Permits for one request, in all or by limit. Default 1.";
    quota: Vec<Node> = text().one_or_more(), "In place of upstream: tells callers their own figures under these limits.";
});

fn permits() -> Type<u64> {
    number(1, MAX_PERMITS)
}

pub fn read(fields: &RouteLimitFields, limits: &mut Limits) -> Result<Vec<RouteLimit>> {
    let (mut listed, mut indices) = (HashSet::default(), Vec::new());
    for node in fields.limits.get()? {
        let name = node.text().map_err(|_| {
            node.error("expected a limit's name; define the limit under the top-level `limits`")
        })?;
        match limits.names.refer(name, &node)? {
            index if listed.insert(index) => indices.push(index),
            _ => return Err(node.error("this limit is listed twice; use `cost` to charge more")),
        }
    }
    // Only Envoy's descriptors meet a limit with a domain.
    indices.retain(|&index| limits.all[index].domain.is_none());
    let told = quota(fields, limits)?.unwrap_or_default();
    if told.iter().any(|index| listed.contains(index)) {
        return Err(fields.limits.error("a limit in `quota` is never charged here; take it out of `limits`"));
    }
    indices
        .extend(limits.on_all_routes.iter().filter(|index| !listed.contains(index) && !told.contains(index)));

    if indices.iter().filter(|&&index| limits.all[index].guard.when.is_none()).count() > MAX_LIMITS_PER_ROUTE
    {
        return Err(fields.limits.error(format!(
            "a route takes at most {MAX_LIMITS_PER_ROUTE} limits with no `when`, counting those with `all_routes`"
        )));
    }
    let queues = indices
        .iter()
        .map(|&index| &limits.all[index])
        .filter(|limit| is_rate(limit) && !limit.policy.shadow && !limit.policy.max_wait.is_zero());
    let mut pairs =
        queues.clone().enumerate().flat_map(|(at, a)| queues.clone().take(at).map(move |b| (b, a)));
    if let Some((first, second)) = pairs.find(|(a, b)| !are_exclusive(&a.guard, &b.guard)) {
        return Err(fields.limits.error(format!(
            "`{}` and `{}` both queue, and a request can wait for only one; set `max_wait: 0s` on the other",
            first.name, second.name
        )));
    }
    let charge = |limit: usize| RouteLimit { limit, cost: limits.all[limit].measure.first_charge() };
    let mut route_limits = Vec::from_iter(indices.into_iter().map(charge));
    fields.cost.read(|node| set_costs(&node, &mut route_limits, limits))?;
    Ok(route_limits)
}

/// The limits that the route tells callers about, if it has `quota`.
pub fn quota(fields: &RouteLimitFields, limits: &mut Limits) -> Result<Option<Vec<usize>>> {
    if fields.quota.written.is_none() {
        return Ok(None);
    }
    let mut indices = Vec::new();
    for node in fields.quota.get()? {
        let index = limits.names.refer(node.text()?, &node)?;
        let limit = &limits.all[index];
        let is_of_request = |part: &&Attribute| {
            matches!(part, Attribute::Route | Attribute::Path | Attribute::Method | Attribute::Body(_))
        };
        if let Some(part) = limit.key.iter().find(is_of_request) {
            return Err(
                node.error(format!("has `{part}` in its key, so a caller has no one figure; remove it here"))
            );
        } else if limit.policy.shadow {
            return Err(node.error("is in shadow, which clients never hear of; remove it here"));
        } else if indices.contains(&index) || indices.len() == MAX_LIMITS_PER_ROUTE {
            return Err(node.error(format!("list each limit once, and at most {MAX_LIMITS_PER_ROUTE}")));
        }
        indices.push(index);
    }
    Ok(Some(indices))
}

fn is_rate(limit: &Limit) -> bool {
    !matches!(limit.budget, Budget::Concurrency(_))
}

fn set_costs(node: &Node, route_limits: &mut [RouteLimit], limits: &mut Limits) -> Result<()> {
    if !node.is_map() {
        let is_priced = |limit: &Limit| is_rate(limit) && limit.measure.is_requests();
        let mut priced = route_limits.iter_mut().filter(|used| is_priced(&limits.all[used.limit])).peekable();
        if priced.peek().is_none() {
            return Err(node.error("has no effect, as this route has no rate limit; add one to `limits`"));
        }
        for used in priced {
            used.cost = cost(node, &limits.all[used.limit])?;
        }
        return Ok(());
    }
    for entry in node.entries()? {
        let index = limits.names.refer(entry.key(), entry)?;
        let used = route_limits.iter_mut().find(|used| used.limit == index);
        let used = used.ok_or_else(|| {
            entry.error("has no effect, as this limit is not on the route; add it to `limits`")
        })?;
        if !is_rate(&limits.all[index]) {
            return Err(entry
                .error("has no effect on a concurrency limit, where a request takes one slot; remove it"));
        }
        if !limits.all[index].measure.is_requests() {
            return Err(
                entry.error("has no effect on a limit with `measure`, which charges what is used; remove it")
            );
        }
        used.cost = cost(entry, &limits.all[index])?;
    }
    Ok(())
}

fn cost(node: &Node, limit: &Limit) -> Result<u64> {
    let cost = permits().read(node)?;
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
    let key = if budget.is_bucket() { "burst" } else { "rate" };
    Err(node.error(format!(
        "{cost} can never fit, as {plan}`{}` holds at most {}; lower the cost or raise its `{key}`",
        limit.name,
        budget.capacity()
    )))
}
