//! One limit's view of a request: exempt, on which plan, under which fingerprint.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Account, Rejection};
use crate::config::{KeyPart, KeySet, Limit, Members, OnMissingKey};
use crate::fingerprint::{Fingerprint, KeyHasher};
use crate::identity::{Ambiguous, Facts, Networks};
use crate::limit::Rule;

/// Marks an address that stands in for a missing part, where keys are shown and typed.
pub(super) const STAND_IN: &str = "ip:";

pub struct CompiledLimit {
    index: usize,
    pub config: Limit,
    /// The limit's own budget, then each override's.
    pub plans: Vec<Plan>,
    /// Who is on each override.
    overrides: Vec<Group>,
    pub(super) exempt: Group,
    /// A plan or the exemption lists keys.
    lists_keys: bool,
}

pub struct Plan {
    /// `None` for the limit's own budget.
    pub name: Option<String>,
    pub rule: Arc<Rule>,
}

/// How a limit treats a request.
#[derive(Debug, PartialEq)]
pub enum Standing {
    Counted(Account),
    Exempt,
    /// The key cannot be read, and the limit lets that pass.
    Skipped,
    Rejected(Rejection),
}

/// A client as plans and exemptions name it.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub address: Option<IpAddr>,
    pub first_part: Option<Fingerprint>,
}

pub(super) struct Group(Networks, Arc<KeySet>);

impl Group {
    fn new(members: &Members) -> Self {
        Self(Networks::new(&members.ips), members.keys.clone())
    }
}

impl Member {
    pub fn is_in(self, Group(networks, keys): &Group) -> bool {
        self.address.is_some_and(|ip| networks.contains(ip))
            || self.first_part.is_some_and(|key| keys.contains(key))
    }
}

impl CompiledLimit {
    pub(super) fn new((index, limit): (usize, &Limit)) -> Self {
        let plan = |name, budget| Plan { name, rule: Rule::new(&limit.name, budget, limit.policy) };
        let overrides = limit.overrides.iter();
        let mut plans = vec![plan(None, &limit.budget)];
        plans.extend(overrides.clone().map(|each| plan(Some(each.name.clone()), &each.budget)));
        let members = overrides.map(|each| &each.members);
        let mut lists = members.clone().chain([&limit.exempt]);
        Self {
            index,
            config: limit.clone(),
            plans,
            overrides: members.map(Group::new).collect(),
            exempt: Group::new(&limit.exempt),
            lists_keys: lists.any(|members| !members.keys.is_empty()),
        }
    }

    pub(super) fn standing(&self, facts: &Facts, cost: u64) -> Standing {
        let limit = &self.config;
        let mut member = Member { address: Some(facts.address), first_part: None };
        let mut hasher = KeyHasher::default();
        for (position, part) in limit.key.iter().enumerate() {
            let unreadable = match facts.read(part) {
                Ok(Some(value)) => {
                    hasher.part(&value);
                    if position == 0 && self.lists_keys {
                        member.first_part = Some(hasher.clone().finish());
                    }
                    continue;
                }
                Ok(None) => match limit.on_missing_key {
                    OnMissingKey::Ip => {
                        hasher.stand_in(facts.address_text());
                        continue;
                    }
                    OnMissingKey::Skip => None,
                    OnMissingKey::Reject => Some(Rejection::MissingKey(part.clone())),
                },
                Err(Ambiguous) => Some(Rejection::AmbiguousKey(part.clone())),
            };
            return match unreadable {
                _ if member.is_in(&self.exempt) => Standing::Exempt,
                Some(why) if !limit.policy.shadow => Standing::Rejected(why),
                _ => Standing::Skipped,
            };
        }
        if member.is_in(&self.exempt) {
            return Standing::Exempt;
        }
        let whole_key = member.first_part.filter(|_| limit.key.len() == 1);
        Standing::Counted(Account {
            limit: self.index,
            plan: self.plan_of(member),
            client: whole_key.unwrap_or_else(|| hasher.finish()),
            cost,
        })
    }

    /// The plan of a client known by its fingerprint, or `None` if it is exempt. A fingerprint
    /// shows membership by `keys` only when the key has one part.
    pub fn plan_by_fingerprint(&self, client: Fingerprint, address: Option<IpAddr>) -> Option<usize> {
        let member = Member { address, first_part: Some(client) };
        (!member.is_in(&self.exempt)).then(|| self.plan_of(member))
    }

    pub(super) fn plan_of(&self, member: Member) -> usize {
        let found = self.overrides.iter().position(|group| member.is_in(group));
        found.map_or(0, |position| position + 1)
    }

    /// Whether a value of this part must not be shown.
    pub(crate) fn hides(&self, part: &KeyPart) -> bool {
        use KeyPart::{Global, Ip, Method, Route};
        !self.config.reveal_keys && !matches!(part, Ip | Method | Route | Global)
    }

    pub(crate) fn clear_key(&self, facts: &Facts) -> Option<String> {
        /// Whoever keeps the text keeps a bounded amount, however long a key the client sent.
        const MOST_CHARACTERS: usize = 200;
        let text = |bytes: &[u8]| -> String {
            let whole = String::from_utf8_lossy(bytes);
            whole.chars().take(MOST_CHARACTERS).collect()
        };
        let words = self.config.key.iter().map(|part| match facts.read(part) {
            Ok(Some(_)) if *part == KeyPart::Global => Some("global".into()),
            Ok(Some(value)) if !self.hides(part) => Some(text(&value)),
            Ok(None) => Some(format!("{STAND_IN}{}", text(facts.address_text()))),
            _ => None,
        });
        Some(words.collect::<Option<Vec<_>>>()?.join(" "))
    }
}
