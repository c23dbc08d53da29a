//! `tidegate explain --domain`: which limits one of Envoy's descriptors meets.

use std::fmt::Write;
use std::net::Ipv4Addr;

use anyhow::Context;
use http::HeaderMap;

use crate::admission::{Entry, Head, Rulebook};

/// `descriptor` is written like `user=ann,path=/cart`. An error does not repeat it, as it may hold a key.
pub fn explain(rulebook: &Rulebook, domain: &str, descriptor: &str) -> anyhow::Result<String> {
    let entry = |text: &str| {
        let (name, value) = text.split_once('=')?;
        Some(Entry { name: name.to_owned().into(), value: value.to_owned().into() })
    };
    let entries: Option<Vec<_>> = descriptor.split(',').map(entry).collect();
    let entries = entries.context("a descriptor is written NAME=VALUE,NAME=VALUE")?;
    let headers = HeaderMap::new();
    let head = Head::blank(Ipv4Addr::LOCALHOST.into(), &headers);
    let mut attributes = rulebook.attributes(&head, None);
    attributes.entries = &entries;

    let mut text = String::new();
    for found in rulebook.domains.matches(rulebook.limits(), domain.as_bytes(), [attributes].into_iter()) {
        let limit = &rulebook.limits()[found.limit];
        let name = &limit.config.name;
        let Some(claim) = found.claim else {
            writeln!(
                text,
                "Limit    {name}: not counted, as the client is exempt or another limit replaces it"
            )?;
            continue;
        };
        let plan = &limit.plans[claim.plan];
        let on_plan = plan.name.as_ref().map(|plan| format!(", on the plan {plan}")).unwrap_or_default();
        let in_shadow = if limit.config.policy.shadow { ", in shadow" } else { "" };
        writeln!(text, "Limit    {name}: {}{on_plan}{in_shadow}", plan.rule.budget())?;
        writeln!(text, "         fingerprint {}", claim.client)?;
    }
    Ok(if text.is_empty() { "Limits   none\n".into() } else { text })
}
