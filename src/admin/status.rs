//! What an operator is told about one client. It is the same in a look-up, a list and the dashboard.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::admission::{Client, CompiledLimit};
use crate::clock::{Micros, SECOND};
use crate::config::{Budget, Scope};
use crate::fingerprint::Fingerprint;
use crate::limit::{Assignment, Label, Limiter, Standing, StoreError};

/// `openapi.yaml` describes each field. A replica of version 0.1.0 sends only some.
#[derive(Default, Serialize, Deserialize)]
pub struct ClientStatus {
    /// The limit's name.
    pub name: String,
    pub fingerprint: String,
    pub key: Option<String>,
    pub plan: Option<String>,
    #[serde(default)]
    pub assigned: bool,
    pub plan_ends: Option<String>,
    pub exempt: bool,
    pub local: bool,
    /// What the figures count, unless that is requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    pub limit: u64,
    #[serde(default)]
    pub used: u64,
    pub remaining: u64,
    pub previous: Option<u64>,
    pub reset: u64,
    pub retry_after: u64,
    pub banned: bool,
    pub ban_ends: Option<String>,
}

/// A status before it is put into words. A listing holds a million of these.
pub struct Row {
    pub client: Client,
    pub key: Option<Box<str>>,
    pub assignment: Option<Arc<Assignment>>,
    pub standing: Standing,
}

impl Row {
    /// A client of which only the fingerprint is known.
    pub fn of(limit: &CompiledLimit, fingerprint: Fingerprint) -> Self {
        Self::new(limit.client_by_fingerprint(fingerprint, None), None)
    }

    pub fn new(client: Client, key: Option<String>) -> Self {
        Self { client, key: key.map(Box::from), assignment: None, standing: Standing::default() }
    }

    /// A copy with only the client and its key.
    pub fn unread(&self) -> Self {
        Self { key: self.key.clone(), ..Self::new(self.client, None) }
    }

    /// Settles the client's plan: the assigned one, else its last request's, else the one that its key tells.
    pub fn place(&mut self, limiter: &Limiter, limit: &CompiledLimit, label: &Label) {
        let assignment = limiter.assignments.find(&limit.config.name, self.client.fingerprint, Arc::clone);
        let assigned = assignment.as_ref().and_then(|it| limit.plan_named(it.plan.as_deref()?));
        let labelled = || limit.plan_named(label.plan.as_deref().filter(|_| limit.has_labels)?);
        self.client.plan = assigned.or_else(labelled).unwrap_or(self.client.plan);
        self.assignment = assignment.filter(|_| assigned.is_some());
    }

    /// Takes the figures, and the key if it may be shown.
    pub fn fill(&mut self, limit: &CompiledLimit, standing: Standing, label: Label) {
        let may_show = limit.config.reveal_keys || (standing.ban_ends.is_some() && !label.is_secret);
        let labelled = label.key.filter(|_| may_show).map(Box::from);
        self.key = self.key.take().or(labelled).or_else(|| self.assignment.as_ref()?.address.clone());
        self.standing = standing;
    }

    /// Whether anything is stored about it.
    pub fn is_known(&self) -> bool {
        let Standing { used, previous, ban_ends, .. } = self.standing;
        used > 0 || previous > 0 || ban_ends.is_some() || self.assignment.is_some()
    }

    pub fn status(&self, limiter: &Limiter, limit: &CompiledLimit) -> ClientStatus {
        let (plan, standing) = (&limit.plans[self.client.plan], self.standing);
        ClientStatus {
            name: limit.config.name.clone(),
            fingerprint: self.client.fingerprint.to_string(),
            key: self.key.as_deref().map(String::from),
            plan: plan.name.clone(),
            assigned: self.assignment.is_some(),
            plan_ends: self.assignment.as_ref().and_then(|it| in_utc(it.ends?)),
            exempt: self.client.exempt,
            local: is_local(limiter, limit),
            unit: limit.config.measure.other_unit().map(String::from),
            limit: plan.rule.capacity(),
            used: standing.used,
            remaining: standing.remaining,
            previous: matches!(plan.rule.budget(), Budget::Calendar { .. }).then_some(standing.previous),
            reset: standing.reset,
            retry_after: standing.retry_after,
            banned: standing.ban_ends.is_some(),
            ban_ends: standing.ban_ends.and_then(in_utc),
        }
    }
}

/// Whether each replica of a fleet counts this limit for itself.
pub fn is_local(limiter: &Limiter, limit: &CompiledLimit) -> bool {
    limit.config.policy.scope == Scope::Local && limiter.has_redis()
}

/// Places each row and reads its figures, against `plan` if one is given.
pub async fn read(
    limiter: &Limiter,
    limit: &CompiledLimit,
    rows: &mut [Row],
    plan: Option<usize>,
) -> Result<(), StoreError> {
    let mut labels =
        labels(limiter, limit, &Vec::from_iter(rows.iter().map(|row| row.client.fingerprint))).await;
    for (row, label) in rows.iter_mut().zip(&labels) {
        row.place(limiter, limit, label);
        row.client.plan = plan.unwrap_or(row.client.plan);
    }
    for (index, plan) in limit.plans.iter().enumerate() {
        let on_plan = rows.iter_mut().zip(&mut labels).filter(|(row, _)| row.client.plan == index);
        let on_plan = Vec::from_iter(on_plan);
        let clients = Vec::from_iter(on_plan.iter().map(|(row, _)| row.client.fingerprint));
        for ((row, label), state) in on_plan.into_iter().zip(limiter.states(&plan.rule, &clients).await?) {
            row.fill(limit, state.standing(&plan.rule), std::mem::take(label));
        }
    }
    Ok(())
}

/// Empty labels if Redis is away, since a local limit's figures are still to be had.
pub async fn labels(limiter: &Limiter, limit: &CompiledLimit, clients: &[Fingerprint]) -> Vec<Label> {
    let labels = limiter.labels.read(&limit.config.name, clients).await;
    labels.unwrap_or_else(|_| vec![Label::default(); clients.len()])
}

/// RFC 3339, to the nearest second.
fn in_utc(moment: Micros) -> Option<String> {
    Some(Timestamp::from_second(moment.saturating_add(SECOND / 2) / SECOND).ok()?.to_string())
}
