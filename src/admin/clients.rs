//! `POST /api/client/VERB`: look at, reset, ban or unban one client.

use serde::{Deserialize, Deserializer, Serialize};

use super::local_changes::LocalChanges;
use super::reply::Problem;
use super::verb::{Verb, adjust_every_plan};
use crate::admission::{Client, CompiledLimit, Rulebook};
use crate::config::Scope;
use crate::fingerprint::NotAFingerprint;
use crate::limit::Adjustment;
use crate::replica::Replica;

/// Which client is meant.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub limit: String,
    /// One value for each part of the limit's key.
    #[serde(default, deserialize_with = "one_or_more")]
    pub key: Vec<String>,
    /// In place of `key`.
    pub fingerprint: Option<String>,
    /// The plan whose budget is reported, if the key does not decide it.
    pub plan: Option<String>,
    #[serde(rename = "for")]
    pub ban_for: Option<String>,
}

fn one_or_more<'de, D: Deserializer<'de>>(key: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "`key` must be a string or a list of strings")]
    enum Parts {
        One(String),
        More(Vec<String>),
    }
    Ok(match Parts::deserialize(key)? {
        Parts::One(part) => vec![part],
        Parts::More(parts) => parts,
    })
}

/// The client's budget after the verb was applied. It never holds the key.
#[derive(Serialize, Deserialize)]
pub struct ClientStatus {
    /// The limit's name.
    pub name: String,
    pub fingerprint: String,
    pub plan: Option<String>,
    pub exempt: bool,
    /// Each replica counts for itself, and these are the figures of the one that answered.
    pub local: bool,
    pub limit: u64,
    pub remaining: u64,
    /// Seconds until the whole budget is back.
    pub reset: u64,
    /// Seconds until a request would pass.
    pub retry_after: u64,
    pub banned: bool,
}

pub(super) async fn act(
    replica: &Replica,
    local_changes: &LocalChanges,
    verb: Verb,
    query: Query,
) -> Result<ClientStatus, Problem> {
    let snapshot = replica.snapshot();
    // The error omits the name, which is a secret key if the operator swapped the arguments.
    let names = snapshot.rulebook.limits().iter().map(|limit| limit.config.name.as_str());
    let limit = snapshot.rulebook.limit(&query.limit).ok_or_else(|| no_such("limit", names))?;
    let who = query.identify(&snapshot.rulebook, limit)?;
    let adjustment = verb.adjustment(query.ban_for.as_deref())?;
    let local = limit.config.policy.scope == Scope::Local && replica.limiter.store_up().is_some();

    if verb != Verb::Show {
        if local {
            local_changes.announce(replica, verb, &query.limit, who.fingerprint, query.ban_for).await?;
        }
        adjust_every_plan(&replica.limiter, limit, who.fingerprint, adjustment).await?;
    }
    let plan = &limit.plans[who.plan];
    let reading = replica.limiter.adjust(&plan.rule, who.fingerprint, Adjustment::Look).await?;
    Ok(ClientStatus {
        name: query.limit,
        fingerprint: who.fingerprint.to_string(),
        plan: plan.name.clone(),
        exempt: who.exempt,
        local,
        limit: plan.rule.capacity(),
        remaining: reading.remaining,
        reset: reading.reset_seconds(),
        retry_after: if reading.refuses() { reading.retry_after_seconds() } else { 0 },
        banned: reading.banned,
    })
}

fn no_such<'a>(kind: &str, names: impl Iterator<Item = &'a str>) -> Problem {
    const MAX_LISTED: usize = 20;
    let mut names: Vec<_> = names.collect();
    if names.is_empty() {
        return Problem::Unknown(format!("there is no {kind} to choose"));
    }
    if names.len() > MAX_LISTED {
        names.splice(MAX_LISTED.., ["..."]);
    }
    Problem::Unknown(format!("no {kind} has that name; choose from {}", names.join(", ")))
}

impl Query {
    fn identify(&self, rulebook: &Rulebook, limit: &CompiledLimit) -> Result<Client, Problem> {
        let invalid = |why: &str| Problem::Invalid(why.into());
        let mut who = match &self.fingerprint {
            None => limit
                .look_up(&self.key, &rulebook.config().clients)
                .map_err(|why| invalid(&why.to_string()))?,
            Some(hex) if self.key.is_empty() => {
                let fingerprint = hex.parse().map_err(|why: NotAFingerprint| invalid(&why.to_string()))?;
                limit.client_by_fingerprint(fingerprint, None)
            }
            Some(_) => return Err(invalid("give a key or a fingerprint, not both")),
        };
        if self.plan.is_some() {
            let names = limit.plans.iter().filter_map(|plan| plan.name.as_deref());
            let found = limit.plans.iter().position(|plan| plan.name == self.plan);
            who.plan = found.ok_or_else(|| no_such("plan", names))?;
        }
        Ok(who)
    }
}
