//! `POST /api/client/VERB`: look at, reset, ban or unban one client.

use serde::{Deserialize, Deserializer, Serialize};

use super::local_changes::LocalChanges;
use super::reply::Problem;
use crate::admission::{Client, CompiledLimit, Rulebook};
use crate::config::{MAX_SPAN, Scope, Span, parse_duration};
use crate::fingerprint::{Fingerprint, NotAFingerprint};
use crate::limit::{Adjustment, Limiter, StoreError};
use crate::replica::Replica;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Show,
    Reset,
    Ban,
    Unban,
}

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
    /// Whose budget to report against, where the key does not tell.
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

/// Where the client stands afterwards. It never repeats the key.
#[derive(Serialize, Deserialize)]
pub struct Standing {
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

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Show => "show",
            Self::Reset => "reset",
            Self::Ban => "ban",
            Self::Unban => "unban",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let all = [Self::Show, Self::Reset, Self::Ban, Self::Unban];
        all.into_iter().find(|verb| verb.as_str() == name)
    }

    pub(super) fn adjustment(self, ban_for: Option<&str>) -> Result<Adjustment, Problem> {
        let invalid = |why: &str| Problem::Invalid(format!("`for`: {why}"));
        match (self, ban_for) {
            (Self::Ban, span) => match parse_duration(span.unwrap_or("1h")) {
                Ok(span) if span.is_zero() || span > MAX_SPAN => {
                    Err(invalid("a ban must be longer than 0s and at most ten years"))
                }
                span => span.map(Adjustment::Ban).map_err(|why| invalid(&why)),
            },
            (_, Some(_)) => Err(invalid("only a ban has a length")),
            (Self::Show, None) => Ok(Adjustment::Look),
            (Self::Reset, None) => Ok(Adjustment::Reset),
            (Self::Unban, None) => Ok(Adjustment::Unban),
        }
    }
}

pub(super) async fn act(
    replica: &Replica,
    local_changes: &LocalChanges,
    verb: Verb,
    query: Query,
) -> Result<Standing, Problem> {
    let snapshot = replica.snapshot();
    let limit = find_limit(&snapshot.rulebook, &query.limit)?;
    let who = query.identify(&snapshot.rulebook, limit)?;
    let adjustment = verb.adjustment(query.ban_for.as_deref())?;
    let local = limit.config.policy.scope == Scope::Local && replica.limiter.store_up().is_some();

    if verb != Verb::Show {
        if local {
            local_changes.announce(replica, verb, &query, who.fingerprint).await?;
        }
        change(&replica.limiter, limit, who.fingerprint, adjustment).await?;
    }
    let plan = &limit.plans[who.plan];
    let reading = replica.limiter.adjust(&plan.rule, who.fingerprint, Adjustment::Look).await?;
    Ok(Standing {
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

/// Changes the client on every plan, since an address can move it from one to another.
pub(super) async fn change(
    limiter: &Limiter,
    limit: &CompiledLimit,
    client: Fingerprint,
    adjustment: Adjustment,
) -> Result<(), StoreError> {
    for plan in &limit.plans {
        limiter.adjust(&plan.rule, client, adjustment).await?;
    }
    let limit = &limit.config.name;
    match adjustment {
        Adjustment::Look => {}
        Adjustment::Reset => tracing::info!(limit, %client, "an operator reset a client"),
        Adjustment::Unban => tracing::info!(limit, %client, "an operator unbanned a client"),
        Adjustment::Ban(span) => {
            tracing::info!(limit, %client, "an operator banned a client for {}", Span(span));
        }
    }
    Ok(())
}

fn find_limit<'a>(rulebook: &'a Rulebook, name: &str) -> Result<&'a CompiledLimit, Problem> {
    // What was given is not repeated: with the arguments swapped, it is a key.
    rulebook.limit(name).ok_or_else(|| {
        let limits = rulebook.limits().iter();
        Problem::Unknown(no_such("limit", limits.map(|limit| limit.config.name.as_str())))
    })
}

fn no_such<'a>(kind: &str, names: impl Iterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 20;
    let mut names: Vec<_> = names.collect();
    if names.is_empty() {
        return format!("there is no {kind} to choose");
    }
    if names.len() > MAX_LISTED {
        names.splice(MAX_LISTED.., ["..."]);
    }
    format!("no {kind} has that name; choose from {}", names.join(", "))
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
            who.plan = found.ok_or_else(|| Problem::Unknown(no_such("plan", names)))?;
        }
        Ok(who)
    }
}

impl From<StoreError> for Problem {
    fn from(_: StoreError) -> Self {
        Self::NoRedis
    }
}
