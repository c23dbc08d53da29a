//! The body of a call about clients, and whom it means.

use serde::{Deserialize, Deserializer, Serialize};

use super::reply::Problem;
use super::status::{self, Row};
use crate::admission::{CompiledLimit, Rulebook};
use crate::limit::Limiter;

/// The most clients in one call.
pub const MAX_KEYS: usize = 500;

/// `openapi.yaml` describes each field. What is absent is left out, as version 0.1.0 knows only some.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub limit: String,
    #[serde(default, deserialize_with = "one_or_more")]
    pub key: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Vec<String>>,
    pub fingerprint: Option<String>,
    pub plan: Option<String>,
    #[serde(rename = "for")]
    pub span: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clear: bool,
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

impl Query {
    /// The clients that are meant, with nothing read about them yet.
    pub(super) async fn clients(
        &self,
        limiter: &Limiter,
        rulebook: &Rulebook,
        limit: &CompiledLimit,
    ) -> Result<Vec<Row>, Problem> {
        let by_key = |key: &[String]| {
            let (client, text) = limit.look_up(key, &rulebook.config().clients)?;
            Ok(Row::new(client, text))
        };
        match (&self.fingerprint, &self.keys, &self.key[..]) {
            (Some(hex), None, []) => Ok(vec![Row::of(limit, hex.parse().map_err(Problem::invalid)?)]),
            (None, Some(keys), []) if keys.len() <= MAX_KEYS => keys.chunks(1).map(by_key).collect(),
            (None, Some(_), []) => Err(Problem::invalid(format!("`keys` takes at most {MAX_KEYS}"))),
            (None, None, key) => {
                // A bare address may be a key, or a client that sent none. It means the one that is there.
                let Some(keyless) = limit.as_keyless(key) else { return Ok(vec![by_key(key)?]) };
                let mut both = [by_key(key)?, by_key(&keyless)?];
                status::read(limiter, limit, &mut both, None).await?;
                Ok(vec![by_key(if both[1].is_known() && !both[0].is_known() { &keyless } else { key })?])
            }
            _ => Err(Problem::invalid("give only one of `key`, `keys` and `fingerprint`")),
        }
    }
}

pub fn limit_named<'a>(rulebook: &'a Rulebook, name: &str) -> Result<&'a CompiledLimit, Problem> {
    let names = rulebook.limits().iter().map(|limit| limit.config.name.as_str());
    rulebook.limit(name).ok_or_else(|| no_such("limit", names))
}

pub fn plan_named(limit: &CompiledLimit, name: &str) -> Result<usize, Problem> {
    let names = limit.plans.iter().filter_map(|plan| plan.name.as_deref());
    limit.plan_named(name).ok_or_else(|| no_such("plan", names))
}

/// The error omits the name, which is a secret key if the operator swapped the arguments.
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
