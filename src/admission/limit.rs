//! How one limit treats a request: under which fingerprint it counts, on which plan, or not at all.

use std::net::IpAddr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::attributes::Attributes;
use super::key::{self, Keys, Part, STAND_IN};
use super::members::MemberSet;
use super::rejection::Rejection;
use crate::config::{Attribute, Budget, Limit, Members, OnMissingKey, Policy};
use crate::fingerprint::Fingerprint;
use crate::limit::Rule;

pub struct CompiledLimit {
    /// Its place among the configuration's limits.
    index: usize,
    pub config: Limit,
    /// The limit's own budget, then each override's.
    pub plans: Vec<Plan>,
    /// Who is on each override.
    overrides: Vec<MemberSet>,
    exempt: MemberSet,
    /// A plan or the exemption lists keys.
    lists_keys: bool,
}

pub struct Plan {
    /// `None` for the limit's own budget.
    pub name: Option<String>,
    pub rule: Arc<Rule>,
}

/// A client as one limit knows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Client {
    pub fingerprint: Fingerprint,
    /// An index into [`CompiledLimit::plans`].
    pub plan: usize,
    pub exempt: bool,
}

/// A [`limit::Claim`](crate::limit::Claim) that names its rule by position, and so borrows nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim {
    /// An index into the configuration's limits.
    pub limit: usize,
    /// An index into [`CompiledLimit::plans`].
    pub plan: usize,
    pub client: Fingerprint,
    pub cost: u64,
}

pub type Claims = SmallVec<[Claim; 2]>;

#[derive(Debug, PartialEq)]
pub enum Treatment {
    /// One claim for each of the request's keys.
    Counted(Claims),
    Exempt,
    /// The key cannot be read, and the limit lets that pass.
    Skipped,
    Rejected(Rejection),
}

impl CompiledLimit {
    pub(super) fn new(index: usize, limit: Limit) -> Self {
        let plan = |name, budget| Plan { name, rule: Rule::new(&limit.name, budget, limit.policy) };
        let overrides = limit.overrides.iter();
        let mut plans = vec![plan(None, &limit.budget)];
        plans.extend(overrides.clone().map(|each| plan(Some(each.name.clone()), &each.budget)));
        let members = overrides.map(|each| &each.members);
        let lists_keys = members.clone().chain([&limit.exempt]).any(|members| !members.keys.is_empty());
        let overrides = members.map(MemberSet::new).collect();
        Self { index, plans, lists_keys, overrides, exempt: MemberSet::new(&limit.exempt), config: limit }
    }

    /// A limit outside any configuration, whose caller works out the keys.
    pub(crate) fn standalone(name: &str, budget: Budget, policy: Policy) -> Self {
        let limit = Limit {
            name: name.into(),
            key: Vec::new(),
            budget,
            policy,
            on_missing_key: OnMissingKey::default(),
            overrides: Vec::new(),
            exempt: Members::default(),
            count_status: Vec::new(),
            on_limit: None,
            reveal_keys: false,
        };
        Self::new(0, limit)
    }

    pub fn treat(&self, request: &Attributes, cost: u64) -> Treatment {
        let mut keys = Keys::new();
        let complete = self.read_keys(request, &mut keys);
        let clients = keys.all().iter().map(|key| self.client(key, Some(request.head.address)));
        match (self.treat_clients(clients, cost), complete) {
            (treatment @ Treatment::Exempt, _) | (treatment, Ok(())) => treatment,
            (_, Err(Rejection::MissingKey(_))) if self.config.on_missing_key == OnMissingKey::Skip => {
                Treatment::Skipped
            }
            _ if self.config.policy.shadow => Treatment::Skipped,
            (_, Err(why)) => Treatment::Rejected(why),
        }
    }

    /// Charges each of `clients` that is not exempt.
    pub fn treat_clients(&self, clients: impl IntoIterator<Item = Client>, cost: u64) -> Treatment {
        let mut claims = Claims::new();
        for client in clients.into_iter().filter(|client| !client.exempt) {
            claims.push(Claim { limit: self.index, plan: client.plan, client: client.fingerprint, cost });
        }
        if claims.is_empty() { Treatment::Exempt } else { Treatment::Counted(claims) }
    }

    /// After an error, `keys` have the parts before the faulty one, which may still exempt a client.
    fn read_keys<'a>(&self, request: &'a Attributes, keys: &mut Keys<'a>) -> Result<(), Rejection> {
        for name in &self.config.key {
            let values = request.read(name)?;
            if values.len() * keys.all().len() > Keys::MOST {
                return Err(Rejection::TooManyValues(name.clone()));
            }
            let mut parts = values.into_iter().map(Part::Sent);
            let first = match (parts.next(), self.config.on_missing_key) {
                (Some(part), _) => part,
                (None, OnMissingKey::Ip) => Part::StandIn(request.address_text().into()),
                (None, _) => return Err(Rejection::MissingKey(name.clone())),
            };
            keys.push(first, parts);
        }
        Ok(())
    }

    pub(super) fn client(&self, key: &[Part], address: Option<IpAddr>) -> Client {
        let fingerprint = key::fingerprint(key);
        let first_part = match key {
            [Part::Sent(_)] if self.lists_keys => Some(fingerprint),
            [Part::Sent(first), ..] if self.lists_keys => Some(Fingerprint::of(first)),
            _ => None,
        };
        self.place(fingerprint, address, first_part)
    }

    /// A fingerprint shows membership by `keys` only when the key has one part.
    pub fn client_by_fingerprint(&self, fingerprint: Fingerprint, address: Option<IpAddr>) -> Client {
        self.place(fingerprint, address, Some(fingerprint))
    }

    fn place(&self, fingerprint: Fingerprint, ip: Option<IpAddr>, first_part: Option<Fingerprint>) -> Client {
        let found = self.overrides.iter().position(|members| members.contains(ip, first_part));
        let plan = found.map_or(0, |position| position + 1);
        Client { fingerprint, plan, exempt: self.exempt.contains(ip, first_part) }
    }

    /// Whether a request that was answered with `status` counts.
    pub fn counts(&self, status: u16) -> bool {
        let counted = &self.config.count_status;
        counted.is_empty() || counted.iter().any(|statuses| statuses.contains(&status))
    }

    /// Whether a value of this part must not be shown.
    pub(super) fn hides(&self, part: &Attribute) -> bool {
        use Attribute::{Global, Ip, Method, Route};
        !self.config.reveal_keys && !matches!(part, Ip | Method | Route | Global)
    }

    /// The key that a request sent for `client`, as text, if it may be shown. Each part is cut
    /// short, as the text is kept.
    pub fn visible_key(&self, request: &Attributes, client: Fingerprint) -> Option<String> {
        const MOST_CHARACTERS: usize = 200;
        let text = |bytes| String::from_iter(String::from_utf8_lossy(bytes).chars().take(MOST_CHARACTERS));
        let mut keys = Keys::new();
        self.read_keys(request, &mut keys).ok()?;
        let key = match keys.all() {
            [only] => only,
            several => several.iter().find(|key| key::fingerprint(key) == client)?,
        };
        let words = self.config.key.iter().zip(key).map(|(name, part)| match part {
            Part::Sent(_) if *name == Attribute::Global => Some("global".into()),
            Part::Sent(value) => (!self.hides(name)).then(|| text(value)),
            Part::StandIn(address) => Some(format!("{STAND_IN}{}", text(address))),
        });
        Some(words.collect::<Option<Vec<_>>>()?.join(" "))
    }
}
