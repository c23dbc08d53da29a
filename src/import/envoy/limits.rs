//! Turns each path through a domain's tree into one limit.

use indexmap::IndexMap;
use serde_yaml::{Mapping, Value};

use super::tree::{Descriptor, RateLimit};
use crate::config::MAX_PERMITS;
use crate::import::yaml::{Definitions, compact, map, optional};

/// One level of a path: a descriptor, and the others that the same entry could have matched.
#[derive(Clone, Copy)]
struct Step<'a> {
    level: &'a [Descriptor],
    taken: usize,
}

pub fn of(domains: &IndexMap<String, Vec<Descriptor>>) -> Mapping {
    let mut defined = Definitions::default();
    for (domain, top) in domains {
        let mut found = Vec::new();
        walk(top, &mut Vec::new(), &mut |path, limit| {
            let wanted = limit.name.clone().unwrap_or_else(|| path_name(domain, path));
            found.push((defined.name(&wanted, String::new(), definition(domain, path, limit)), limit));
        });
        for (name, limit) in found.iter().filter(|(_, limit)| !limit.replaces.is_empty()) {
            let is_replaced = |other: &RateLimit| other.name.iter().any(|it| limit.replaces.contains(it));
            let replaced = found.iter().filter(|(_, other)| is_replaced(other));
            let replaced = Vec::from_iter(replaced.map(|(name, _)| name.as_str()));
            if !replaced.is_empty() {
                defined.by_name[name]["replaces"] = compact(replaced);
            }
        }
    }
    defined.by_name
}

fn walk<'a>(
    level: &'a [Descriptor],
    path: &mut Vec<Step<'a>>,
    visit: &mut impl FnMut(&[Step<'a>], &'a RateLimit),
) {
    for (taken, descriptor) in level.iter().enumerate() {
        path.push(Step { level, taken });
        if let Some(limit) = &descriptor.limit {
            visit(path, limit);
        }
        walk(&descriptor.children, path, visit);
        path.pop();
    }
}

/// As that service names its statistics, such as `mail.sender_billing.recipient`.
fn path_name(domain: &str, path: &[Step]) -> String {
    let steps = path.iter().map(|step| match step.descriptor() {
        Descriptor { key, value, .. } if value.is_empty() => format!(".{key}"),
        Descriptor { key, value, .. } => format!(".{key}_{}", value.replace('*', "")),
    });
    format!("{domain}{}", String::from_iter(steps))
}

fn definition(domain: &str, path: &[Step], limit: &RateLimit) -> Value {
    let names = Vec::from_iter(path.iter().map(|step| step.descriptor().key.as_str()));
    let (mut key, mut when, mut unless) = (Vec::new(), Vec::new(), Vec::new());
    for (depth, step) in path.iter().enumerate() {
        let (attribute, descriptor) = (attribute(&names[..depth], names[depth]), step.descriptor());
        let value = descriptor.value.as_str();
        if is_wildcard(value) {
            when.push((attribute.clone(), any_of(&[value])));
        } else if !value.is_empty() {
            when.push((attribute.clone(), value.into()));
            continue;
        }
        unless.extend(step.preferred().map(|test| map([(attribute.as_str(), test)])));
        key.extend((!descriptor.share_threshold).then_some(attribute));
    }
    when.push(("entries".into(), names.join(".").into()));
    // An unlimited descriptor is still counted, in memory and against a rate that nothing reaches.
    let rate = limit.rate.clone().unwrap_or_else(|| format!("{MAX_PERMITS}/s"));
    map([
        ("domain", domain.into()),
        ("key", if key.is_empty() { "global".into() } else { compact(key) }),
        ("rate", rate.into()),
        ("scope", optional(limit.rate.is_none().then_some("local"))),
        ("shadow", optional(limit.shadow.then_some(true))),
        ("when", map(when)),
        ("unless", compact(unless)),
    ])
}

/// The attribute for an entry called `name` that comes after the `earlier` ones.
fn attribute(earlier: &[&str], name: &str) -> String {
    match earlier.iter().filter(|other| **other == name).count() {
        0 if !name.contains('#') => format!("entry:{name}"),
        repeats => format!("entry:{name}#{}", repeats + 1),
    }
}

impl<'a> Step<'a> {
    fn descriptor(&self) -> &'a Descriptor {
        &self.level[self.taken]
    }

    /// Tests for the values that go another way: an exact value wins over the first wildcard that
    /// matches, and that over the bare key.
    fn preferred(&self) -> impl Iterator<Item = Value> {
        let own = self.descriptor();
        let values = |level: &'a [Descriptor]| {
            let rivals = level.iter().filter(|other| other.key == own.key && !other.value.is_empty());
            rivals.map(|other| other.value.as_str())
        };
        let start = own.value.split('*').next().unwrap_or_default();
        let exact = values(self.level).filter(|value| !is_wildcard(value) && value.starts_with(start));
        let earlier = if own.value.is_empty() { self.level } else { &self.level[..self.taken] };
        let exact = Vec::from_iter(exact);
        let wildcards = Vec::from_iter(values(earlier).filter(|value| is_wildcard(value)));
        let tests = [
            (!exact.is_empty()).then(|| compact(exact)),
            (!wildcards.is_empty()).then(|| any_of(&wildcards)),
        ];
        tests.into_iter().flatten()
    }
}

fn is_wildcard(value: &str) -> bool {
    value.contains('*')
}

/// `matches` ignores letter case unless it is told not to.
fn any_of(wildcards: &[&str]) -> Value {
    let pattern = |wildcard: &&str| Vec::from_iter(wildcard.split('*').map(regex::escape)).join(".*");
    let patterns = Vec::from_iter(wildcards.iter().map(pattern)).join("|");
    map([("matches", format!("(?-i)^(?:{patterns})$").into())])
}
