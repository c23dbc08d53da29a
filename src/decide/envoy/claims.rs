//! The budgets that a call draws on, each once.

use std::borrow::Cow;
use std::mem::discriminant;
use std::sync::Arc;

use smallvec::SmallVec;

use super::messages::{Descriptor, RateLimitRequest};
use crate::admission::{self, CompiledLimit, Match};
use crate::config::{Budget, MAX_LIMITS_PER_ROUTE, MAX_LOG_COST, Policy, Rate};
use crate::decide::grpc::schema::UNITS;
use crate::decide::grpc::wire::{Code, Status};
use crate::fingerprint::{Fingerprint, KeyHasher};
use crate::limit::{self, Rule};

const MAX_DESCRIPTORS: usize = 256;
/// The rule's name for a descriptor that brings a limit of its own and meets none of ours.
const UNNAMED: &str = "envoy/own";

pub struct Claim<'a> {
    /// `None` for a descriptor that brings a limit of its own and meets none of ours.
    pub configured: Option<admission::Claim>,
    pub name: &'a str,
    pub rule: Cow<'a, Arc<Rule>>,
    pub client: Fingerprint,
    /// Zero only asks whether anything is left.
    pub cost: u64,
}

#[derive(Default)]
pub struct Claims<'a> {
    /// In the order of the limits, and then those that are not configured.
    pub all: SmallVec<[Claim<'a>; 1]>,
    /// Pairs of a descriptor's place in the call, and the place in `all` of a claim that it makes.
    pub made_by: SmallVec<[(usize, usize); 1]>,
}

pub fn check(call: &RateLimitRequest) -> Result<(), Status> {
    match call.descriptors.len() {
        _ if call.domain.is_empty() => Err(Status::new(Code::InvalidArgument, "the call has no domain")),
        0 => Err(Status::new(Code::InvalidArgument, "the call has no descriptors")),
        1..=MAX_DESCRIPTORS => Ok(()),
        _ => Err(Status::new(
            Code::ResourceExhausted,
            format!("the call has more than {MAX_DESCRIPTORS} descriptors"),
        )),
    }
}

impl<'a> Claims<'a> {
    pub fn of(
        call: &RateLimitRequest,
        limits: &'a [CompiledLimit],
        matches: &[Match],
    ) -> Result<Self, Status> {
        let cost = |descriptor: &Descriptor| descriptor.hits_addend.unwrap_or(call.hits_addend.max(1).into());
        let mut claims = Self::default();
        for found in matches {
            let Some(claim) = found.claim else { continue };
            let (descriptor, limit) = (&call.descriptors[found.descriptor], &limits[found.limit]);
            let name = &limit.config.name;
            let rule = match own_rule(descriptor, name, limit.config.policy)? {
                Some(own) => Cow::Owned(own),
                None => Cow::Borrowed(&limit.plans[claim.plan].rule),
            };
            let (configured, client) = (Some(claim), claim.client);
            claims.add(found.descriptor, Claim { configured, name, rule, client, cost: cost(descriptor) })?;
        }
        for (at, descriptor) in call.descriptors.iter().enumerate() {
            if let Some(own) = own_rule(descriptor, UNNAMED, Policy::default())?
                && matches.iter().all(|found| found.descriptor != at)
            {
                let (rule, client) = (Cow::Owned(own), fingerprint(&call.domain, descriptor));
                claims.add(
                    at,
                    Claim { configured: None, name: UNNAMED, rule, client, cost: cost(descriptor) },
                )?;
            }
        }
        Ok(claims)
    }

    /// Claims on one count become one, with both costs and the smaller budget.
    fn add(&mut self, descriptor: usize, claim: Claim<'a>) -> Result<(), Status> {
        let known = self.all.iter().position(|known| known.shares_count_with(&claim));
        self.made_by.push((descriptor, known.unwrap_or(self.all.len())));
        match known {
            Some(at) => {
                let known = &mut self.all[at];
                let cost = known.cost.saturating_add(claim.cost);
                if claim.rule.capacity() < known.rule.capacity() {
                    *known = claim;
                }
                known.cost = cost;
            }
            None if self.all.len() < MAX_LIMITS_PER_ROUTE => self.all.push(claim),
            None => {
                let why = format!("the call draws on more than {MAX_LIMITS_PER_ROUTE} budgets");
                return Err(Status::new(Code::ResourceExhausted, why));
            }
        }
        Ok(())
    }
}

impl Claim<'_> {
    fn shares_count_with(&self, other: &Self) -> bool {
        let form = |claim: &Self| (discriminant(claim.rule.budget()), claim.rule.budget().window());
        self.client == other.client && self.name == other.name && form(self) == form(other)
    }

    /// A cost that can never be admitted becomes the least that is refused, which the stores can count.
    pub fn for_limiter(&self) -> limit::Claim<'_> {
        let too_much = self.rule.capacity() + 1;
        let cost = match self.rule.budget() {
            Budget::SlidingLog(_) if self.cost > MAX_LOG_COST => too_much,
            _ => self.cost.min(too_much),
        };
        limit::Claim { rule: &self.rule, client: self.client, cost }
    }
}

fn own_rule(descriptor: &Descriptor, name: &str, policy: Policy) -> Result<Option<Arc<Rule>>, Status> {
    let Some(own) = &descriptor.limit else { return Ok(None) };
    let window = usize::try_from(own.unit).ok().and_then(|number| UNITS.get(number)?.1);
    let window =
        window.ok_or_else(|| Status::new(Code::InvalidArgument, "a descriptor's limit has no known unit"))?;
    let rate = Rate { permits: own.requests_per_unit.into(), window };
    Ok(Some(Rule::new(name, &Budget::SlidingWindow(rate), policy)))
}

fn fingerprint(domain: &[u8], descriptor: &Descriptor) -> Fingerprint {
    let mut hasher = KeyHasher::default();
    hasher.part(domain);
    for entry in &descriptor.entries {
        hasher.part(&entry.name);
        hasher.part(&entry.value);
    }
    hasher.finish()
}
