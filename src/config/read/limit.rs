//! The `limits` section.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use http::StatusCode;

use super::budget::Terms;
use super::files::Files;
use super::members;
use super::names::{self, Names};
use super::response::parse_header_name;
use super::upstream::Upstreams;
use crate::config::error::{Result, suggest};
use crate::config::vocabulary::{EXEMPT, LIMIT, OVERRIDE, TARGET};
use crate::config::yaml::{Fields, Node};
use crate::config::{
    Budget, IdleOption, KeyPart, Limit, Members, OnMissingKey, OnStoreFailure, Override, Policy, Scope,
};

const MAX_KEY_PARTS: usize = 16;

pub struct Limits<'a> {
    pub names: Names<'a>,
    pub all: Vec<Limit>,
    pub on_all_routes: Vec<usize>,
}

impl<'a> Limits<'a> {
    pub fn read(top: Fields<'a>, upstreams: &mut Upstreams<'_>, files: &mut Files) -> Result<Self> {
        let mut limits =
            Self { names: Names::of(top, "limits")?, all: Vec::new(), on_all_routes: Vec::new() };
        for node in limits.names.definitions {
            let fields = node.fields(&LIMIT)?;
            limits.all.push(limit(fields, upstreams, files)?);
            if fields.flag("all_routes")? {
                limits.on_all_routes.push(limits.names.refer(node.key(), node)?);
            }
        }
        Ok(limits)
    }
}

fn limit(fields: Fields<'_>, upstreams: &mut Upstreams<'_>, files: &mut Files) -> Result<Limit> {
    let key = fields.or("key", vec![KeyPart::Ip], key)?;
    let first_part = &key[0];
    let terms = Terms::read(fields)?;
    let budget = terms.budget(fields)?;
    let policy = policy(fields, &budget, terms.max_wait()?)?;
    let mut plan_names = HashSet::new();
    let overrides = fields.list("overrides", |node| {
        let plan = plan(node, plan_names.len() + 1, &terms, first_part, files)?;
        if !plan_names.insert(plan.name.clone()) {
            return Err(node.error("an earlier plan has this name; rename one"));
        }
        Ok(plan)
    })?;
    Ok(Limit {
        name: fields.node.key().into(),
        budget,
        policy,
        on_missing_key: on_missing_key(fields, &key)?,
        overrides,
        exempt: fields.or("exempt", Members::default(), |node| {
            members::read(node.fields(&EXEMPT)?, first_part, files)
        })?,
        count_status: fields
            .or("count_status", Vec::new(), |list| list.one_or_more(|node| node.parsed(statuses)))?,
        on_limit: fields.read("on_limit", |node| {
            upstreams.target(node.fields(&TARGET)?, StatusCode::TOO_MANY_REQUESTS)
        })?,
        reveal_keys: fields.flag("reveal_keys")?,
        key,
    })
}

fn policy(fields: Fields<'_>, budget: &Budget, max_wait: Duration) -> Result<Policy> {
    use OnStoreFailure::{Allow, Deny, Local, Share};
    let policy = Policy {
        scope: fields.or("scope", Scope::Shared, |node| {
            node.choice(&[("shared", Scope::Shared), ("local", Scope::Local)])
        })?,
        on_store_failure: fields.or("on_store_failure", OnStoreFailure::default(), |node| {
            node.choice(&[("local", Local), ("share", Share), ("allow", Allow), ("deny", Deny)])
        })?,
        max_wait,
        ban: fields.or("ban", Duration::ZERO, Node::duration_or_off)?,
        shadow: fields.flag("shadow")?,
        refundable: fields.get("count_status").is_some(),
    };
    for IdleOption { key, because, fix, .. } in policy.idle_options(budget) {
        fields.forbid(&[key], &format!("{because}; {fix}"))?;
    }
    if policy.shadow {
        fields.forbid(&["on_limit"], "with `shadow`, which never refuses; remove one")?;
    }
    Ok(policy)
}

fn plan<'a>(
    node: &'a Node,
    position: usize,
    terms: &Terms<'a>,
    first_part: &KeyPart,
    files: &mut Files,
) -> Result<Override> {
    let fields = node.fields(&OVERRIDE)?;
    if ["rate", "burst", "concurrency"].iter().all(|key| fields.get(key).is_none()) {
        return Err(node.error("changes nothing; add `rate`, `burst` or `concurrency`"));
    }
    Ok(Override {
        name: fields.or("name", format!("plan-{position}"), |node| names::checked(node.text()?, node))?,
        budget: terms.budget(fields)?,
        members: members::read(fields, first_part, files)?,
    })
}

fn key(list: &Node) -> Result<Vec<KeyPart>> {
    let parts = list.one_or_more(|node| {
        if node.is_map() {
            return Err(node.error("write a part with no space after the colon, like header:x-api-key"));
        }
        node.parsed(key_part)
    })?;
    if parts.len() > MAX_KEY_PARTS {
        return Err(list.error(format!("a key has at most {MAX_KEY_PARTS} parts")));
    }
    for (at, (part, node)) in parts.iter().zip(list.items()).enumerate() {
        if parts[..at].contains(part) || (*part == KeyPart::Global && parts.len() > 1) {
            return Err(node.error("has no effect beside the key's other parts; remove it"));
        }
    }
    Ok(parts)
}

fn key_part(text: &str) -> std::result::Result<KeyPart, String> {
    const FORMS: [&str; 10] = [
        "ip",
        "header:NAME",
        "bearer",
        "query:NAME",
        "cookie:NAME",
        "host",
        "method",
        "route",
        "path",
        "global",
    ];
    let (kind, name) = text.split_once(':').map_or((text, None), |(kind, name)| (kind, Some(name.trim())));
    Ok(match (kind.to_ascii_lowercase().as_str(), name) {
        ("ip", None) => KeyPart::Ip,
        ("bearer", None) => KeyPart::Bearer,
        ("host", None) => KeyPart::Host,
        ("method", None) => KeyPart::Method,
        ("route", None) => KeyPart::Route,
        ("path", None) => KeyPart::Path,
        ("global", None) => KeyPart::Global,
        ("header", Some(name)) => KeyPart::Header(parse_header_name(name)?),
        ("query", Some(name)) if !name.is_empty() => KeyPart::Query(name.into()),
        ("cookie", Some(name)) if !name.is_empty() && !name.contains([' ', ';', '=', ',']) => {
            KeyPart::Cookie(name.into())
        }
        _ => return Err(format!("is not a key; {}", suggest(kind, FORMS.into_iter()))),
    })
}

fn on_missing_key(fields: Fields<'_>, key: &[KeyPart]) -> Result<OnMissingKey> {
    if !key.iter().any(KeyPart::may_be_missing) {
        fields.forbid(&["on_missing_key"], "as every request has this key; remove it, or set `key`")?;
    }
    let choices = [("ip", OnMissingKey::Ip), ("reject", OnMissingKey::Reject), ("skip", OnMissingKey::Skip)];
    fields.or("on_missing_key", OnMissingKey::Ip, |node| node.choice(&choices))
}

fn statuses(text: &str) -> std::result::Result<RangeInclusive<u16>, &'static str> {
    let text = text.to_ascii_lowercase();
    let bound =
        |digits| text.replace("xx", digits).parse().ok().filter(|status| (100..=599).contains(status));
    let range = bound("00").zip(bound("99")).filter(|_| text.len() == 3);
    range.map(|(first, last)| first..=last).ok_or("is not a status; write it like 401 or 5xx")
}
