//! Finds all the clients of a limit, whose plans may count in different states.

use std::cmp::Reverse;

use super::query::MAX_KEYS;
use super::status::{self, Row};
use crate::admission::CompiledLimit;
use crate::limit::{ClientState, Label, Limiter, ListError, Rule};

/// A row, and whether its figures are of the plan that its client is on now.
pub type Found = (Row, bool);

/// Gives `take` each client that has a state or an assigned plan, for as long as it returns true.
pub async fn gather(
    limiter: &Limiter,
    limit: &CompiledLimit,
    mut take: impl FnMut(Vec<Found>) -> bool,
) -> Result<(), ListError> {
    for (index, plan) in limit.plans.iter().enumerate() {
        if limit.plans[..index].iter().any(|earlier| earlier.rule.shares_state_with(&plan.rule)) {
            continue;
        }
        let mut census = limiter.census(&plan.rule)?;
        while let Some(states) = census.next().await? {
            if !take(describe(limiter, limit, index, states).await) {
                return Ok(());
            }
        }
    }
    for clients in limiter.assignments.clients(&limit.config.name).chunks(MAX_KEYS) {
        let mut rows = Vec::from_iter(clients.iter().map(|&client| Row::of(limit, client)));
        status::read(limiter, limit, &mut rows, None).await?;
        if !take(rows.into_iter().map(|row| (row, true)).collect()) {
            break;
        }
    }
    Ok(())
}

/// `states` were found under the rule of the plan `found_under`. Clients with an assigned plan are left out.
async fn describe(
    limiter: &Limiter,
    limit: &CompiledLimit,
    found_under: usize,
    states: Vec<ClientState>,
) -> Vec<Found> {
    let (all_have_labels, mut found) = (limit.has_labels, Vec::with_capacity(states.len()));
    let has_label = |state: &ClientState| all_have_labels || state.is_banned();
    let labelled = Vec::from_iter(states.iter().filter(|state| has_label(state)).map(|state| state.client));
    let mut labels = status::labels(limiter, limit, &labelled).await.into_iter();
    let rule = |plan: usize| -> &Rule { &limit.plans[plan].rule };
    for state in states {
        let label: Label = has_label(&state).then(|| labels.next()).flatten().unwrap_or_default();
        let mut row = Row::of(limit, state.client);
        row.place(limiter, limit, &label);
        let is_current = rule(row.client.plan).shares_state_with(rule(found_under));
        if !is_current {
            row.client.plan = found_under;
        }
        if row.assignment.is_none() {
            row.fill(limit, state.standing(rule(row.client.plan)), label);
            found.push((row, is_current));
        }
    }
    found
}

/// A client that was found twice keeps the figures of the plan that it is on.
pub fn heaviest_first(mut found: Vec<Found>) -> Vec<Row> {
    found.sort_unstable_by_key(|(row, is_current)| (row.client.fingerprint.bits(), !is_current));
    found.dedup_by_key(|(row, _)| row.client.fingerprint);
    found.sort_unstable_by_key(|(row, _)| (Reverse(row.standing.used), row.client.fingerprint.bits()));
    found.into_iter().map(|(row, _)| row).collect()
}
