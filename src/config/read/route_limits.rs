//! A route's `limits` and `cost`: what a request on it is charged.

use std::collections::HashSet;

use super::limit::Limits;
use crate::config::error::Result;
use crate::config::yaml::{Fields, Node};
use crate::config::{Budget, Limit, MAX_LIMITS_PER_ROUTE, MAX_LOG_COST, MAX_PERMITS, RouteLimit};

pub fn read(route: Fields<'_>, limits: &mut Limits<'_>) -> Result<Vec<RouteLimit>> {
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
    let mut charges: Vec<_> = indices.into_iter().map(|limit| RouteLimit { limit, cost: 1 }).collect();
    route.read("cost", |node| set_costs(node, &mut charges, limits))?;
    Ok(charges)
}

fn is_rate(limit: &Limit) -> bool {
    !matches!(limit.budget, Budget::Concurrency(_))
}

fn set_costs(node: &Node, charges: &mut [RouteLimit], limits: &mut Limits<'_>) -> Result<()> {
    if !node.is_map() {
        let mut priced = charges.iter_mut().filter(|charge| is_rate(&limits.all[charge.limit])).peekable();
        if priced.peek().is_none() {
            return Err(node.error("has no effect, as this route has no rate limit; add one to `limits`"));
        }
        for charge in priced {
            charge.cost = cost(node, &limits.all[charge.limit])?;
        }
        return Ok(());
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
