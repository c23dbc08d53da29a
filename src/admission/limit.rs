//! How one limit treats a request: under which fingerprint it counts, on which plan, or not at all.

use std::net::IpAddr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::attributes::{Attributes, Value};
use super::key::{self, Keys, Part};
use super::members::MemberSet;
use super::precedence;
use super::rejection::Rejection;
use super::shortlist::Shortlist;
use crate::config::{Attribute, Budget, Guard, Limit, Measure, Members, OnMissingKey, Override, Policy};
use crate::fingerprint::Fingerprint;
use crate::limit::{self, Precedence, Rule};
use crate::pattern::PatternError;

pub struct CompiledLimit {
    /// Its place among the configuration's limits.
    index: usize,
    pub config: Limit,
    /// The limit's own budget, then each override's.
    pub plans: Vec<Plan>,
    /// Who is on each override. `None` leaves that to its conditions.
    overrides: Vec<Option<MemberSet>>,
    /// The overrides whose conditions a request might meet.
    shortlist: Shortlist,
    exempt: MemberSet,
    /// A plan or the exemption lists keys.
    lists_keys: bool,
    /// A client may have a label even if it is not banned.
    pub has_labels: bool,
    pub(super) counts_bytes: bool,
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
    /// Its place among those that wait for a slot, if the limit shares them out.
    pub precedence: Option<Precedence>,
}

impl Claim {
    pub fn with_rule(self, limits: &[CompiledLimit]) -> limit::Claim<'_> {
        limit::Claim { rule: &limits[self.limit].plans[self.plan].rule, client: self.client, cost: self.cost }
    }
}

pub type Claims = SmallVec<[Claim; 2]>;

#[derive(Debug, PartialEq)]
pub enum Treatment<C = Claims> {
    /// One claim for each of the request's keys.
    Counted(C),
    Exempt,
    /// The limit's `when` or `unless` leaves this request out.
    Inapplicable,
    /// The key cannot be read, and the limit lets that pass.
    Skipped,
    Rejected(Rejection),
}

impl Treatment<()> {
    fn with(self, claims: Claims) -> Treatment {
        match self {
            Self::Counted(()) => Treatment::Counted(claims),
            Self::Exempt => Treatment::Exempt,
            Self::Inapplicable => Treatment::Inapplicable,
            Self::Skipped => Treatment::Skipped,
            Self::Rejected(why) => Treatment::Rejected(why),
        }
    }
}

/// What a key shows of a client: who it is, and the name under which `keys` would list it.
struct Identity {
    fingerprint: Fingerprint,
    first_part: Option<Fingerprint>,
}

impl Identity {
    /// A fingerprint shows membership by `keys` only when the key has one part.
    fn of_fingerprint(fingerprint: Fingerprint) -> Self {
        Self { fingerprint, first_part: Some(fingerprint) }
    }
}

impl CompiledLimit {
    pub(super) fn new(index: usize, limit: Limit) -> Result<Self, PatternError> {
        let plan = |name, budget| Plan { name, rule: Rule::new(&limit.name, budget, limit.policy) };
        let overrides = limit.overrides.iter();
        let mut plans = vec![plan(None, &limit.budget)];
        plans.extend(overrides.clone().map(|each| plan(Some(each.name.clone()), &each.budget)));
        let shortlist = Shortlist::new(overrides.clone().map(|each| &each.guard))?;
        let members = overrides.map(|each| each.members.as_ref());
        let lists_keys =
            members.clone().flatten().chain([&limit.exempt]).any(|members| !members.keys.is_empty());
        let overrides = members.map(|members| members.map(MemberSet::new)).collect();
        let exempt = MemberSet::new(&limit.exempt);
        let lists_more =
            |members: &Members| !members.ips.is_empty() || limit.key.len() > 1 && !members.keys.is_empty();
        let needs_request =
            |plan: &Override| !plan.guard.is_empty() || plan.members.as_ref().is_some_and(lists_more);
        let has_labels = limit.reveal_keys || limit.overrides.iter().any(needs_request);
        let counts_bytes = matches!(limit.measure, Measure::Bytes);
        Ok(Self {
            index,
            plans,
            lists_keys,
            has_labels,
            counts_bytes,
            overrides,
            shortlist,
            exempt,
            config: limit,
        })
    }

    /// A limit outside any configuration, whose caller works out the keys.
    pub(crate) fn standalone(name: &str, budget: Budget, policy: Policy) -> Self {
        let limit = Limit {
            name: name.into(),
            key: Vec::new(),
            guard: Guard::default(),
            domain: None,
            replaces: Vec::new(),
            budget,
            measure: Measure::Requests,
            policy,
            sharing: None,
            on_missing_key: OnMissingKey::default(),
            overrides: Vec::new(),
            exempt: Members::default(),
            count_status: Vec::new(),
            on_limit: None,
            reveal_keys: false,
            headers: None,
        };
        Self::new(0, limit).expect("a limit with no conditions has no patterns to compile")
    }

    pub fn treat(&self, request: &Attributes, cost: u64) -> Treatment {
        let mut claims = Claims::new();
        self.treat_into(request, cost, &mut claims).with(claims)
    }

    /// The same, adding to `claims`, which spares a live request their copying.
    pub(super) fn treat_into(&self, request: &Attributes, cost: u64, claims: &mut Claims) -> Treatment<()> {
        self.treat_as(request, cost, claims, |identities| {
            // Nearly every key has one part, and listing its combinations would cost more than its hash.
            if let [part] = &self.config.key[..]
                && let Ok([value]) = request.read(part).as_deref()
            {
                identities.push(self.identity(&[Part::Sent(Value::from(&**value))]));
                return Ok(());
            }
            let mut keys = Keys::new();
            let complete = self.read_keys(request, &mut keys);
            identities.extend(keys.all().iter().map(|key| self.identity(key)));
            complete
        })
    }

    /// The same for a request whose key is known only by its fingerprint.
    pub fn treat_fingerprint(&self, request: &Attributes, fingerprint: Fingerprint, cost: u64) -> Treatment {
        let mut claims = Claims::new();
        let treatment = self.treat_as(request, cost, &mut claims, |identities| {
            identities.push(Identity::of_fingerprint(fingerprint));
            Ok(())
        });
        treatment.with(claims)
    }

    /// Charges each identity that `identify` finds, unless it is exempt.
    fn treat_as(
        &self,
        request: &Attributes,
        cost: u64,
        claims: &mut Claims,
        identify: impl FnOnce(&mut SmallVec<[Identity; 1]>) -> Result<(), Rejection>,
    ) -> Treatment<()> {
        let applies = request.passes(&self.config.guard);
        if applies == Ok(false) || (request.is_question && self.config.needs_body_or_response()) {
            return Treatment::Inapplicable;
        }
        let (mut identities, address) = (SmallVec::new(), Some(request.head.address));
        let complete = identify(&mut identities);
        identities.retain(|identity| !self.exempt.contains(address, identity.first_part));
        if identities.is_empty() {
            return Treatment::Exempt;
        }
        let earlier = claims.len();
        let claim = |identity: &Identity| {
            let plan = self.plan_for(request, identity)?;
            let cost = request.cost(&self.config.measure, cost)?;
            let precedence = precedence::read(request, &self.config)?;
            claims.push(Claim { limit: self.index, plan, client: identity.fingerprint, cost, precedence });
            Ok(())
        };
        let Err(why) = applies.and(complete).and_then(|()| identities.iter().try_for_each(claim)) else {
            return Treatment::Counted(());
        };
        claims.truncate(earlier);
        match why {
            Rejection::Unread(_) => Treatment::Rejected(why),
            Rejection::MissingKey(_) if self.config.on_missing_key == OnMissingKey::Skip => {
                Treatment::Skipped
            }
            _ if self.config.policy.shadow => Treatment::Skipped,
            _ => Treatment::Rejected(why),
        }
    }

    /// What a claim is charged on its plan. A reservation that could never fit would shut the request out for good.
    #[inline]
    pub fn cost_of(&self, claim: &Claim) -> u64 {
        match self.config.measure {
            Measure::Requests => claim.cost,
            _ => claim.cost.min(self.plans[claim.plan].rule.capacity()).max(1),
        }
    }

    /// The first plan that lists the client, if it lists any, and whose conditions the request meets.
    fn plan_for(&self, request: &Attributes, identity: &Identity) -> Result<usize, Rejection> {
        if self.overrides.is_empty() {
            return Ok(0);
        }
        let lists = |members: &MemberSet| members.contains(Some(request.head.address), identity.first_part);
        for at in self.shortlist.of(request) {
            if self.overrides[at].as_ref().is_none_or(lists)
                && request.passes(&self.config.overrides[at].guard)?
            {
                return Ok(at + 1);
            }
        }
        Ok(0)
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

    fn identity(&self, key: &[Part]) -> Identity {
        let fingerprint = key::fingerprint(key);
        let first_part = match key {
            [Part::Sent(_)] if self.lists_keys => Some(fingerprint),
            [Part::Sent(first), ..] if self.lists_keys => Some(Fingerprint::of(first)),
            _ => None,
        };
        Identity { fingerprint, first_part }
    }

    pub(super) fn client(&self, key: &[Part], address: Option<IpAddr>) -> Client {
        self.place(self.identity(key), address)
    }

    pub fn client_by_fingerprint(&self, fingerprint: Fingerprint, address: Option<IpAddr>) -> Client {
        self.place(Identity::of_fingerprint(fingerprint), address)
    }

    /// With no request to test, a plan that has conditions is passed over.
    fn place(&self, Identity { fingerprint, first_part }: Identity, ip: Option<IpAddr>) -> Client {
        let mut plans = self.overrides.iter().zip(&self.config.overrides);
        let found = plans.position(|(members, plan)| {
            plan.guard.is_empty() && members.as_ref().is_some_and(|members| members.contains(ip, first_part))
        });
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
        use Attribute::{Global, Ip, Method, Port, Route, Scheme, Subnet};
        !self.config.reveal_keys && !matches!(part, Ip | Subnet | Method | Route | Scheme | Port | Global)
    }

    /// The key that a request sent for `client`, as text, if it may be shown.
    pub fn visible_key(&self, request: &Attributes, client: Fingerprint) -> Option<String> {
        let mut keys = Keys::new();
        self.read_keys(request, &mut keys).ok()?;
        let key = match keys.all() {
            [only] => only,
            several => several.iter().find(|key| key::fingerprint(key) == client)?,
        };
        self.key_text(key)
    }
}
