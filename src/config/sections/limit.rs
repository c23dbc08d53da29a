//! The `limits` section.

use std::collections::HashSet;
use std::fmt::{self, Formatter};
use std::ops::RangeInclusive;
use std::time::Duration;

use http::{HeaderName, StatusCode};

use super::budget::{self, AmountFields, BudgetFields, allowance};
use super::condition::{GuardFields, forgeable};
use super::deciders;
use super::measure::{self, MeasureFields};
use super::members::{self, MemberFields};
use super::mentions::Mentions;
use super::names::{Names, name};
use super::overload::{self, SharingFields};
use super::prose::{fate, joined};
use super::upstream::{TargetFields, Upstreams};
use super::vocabulary::parse_attribute;
use crate::config::declare::*;
use crate::config::model::{
    Attribute, Budget, Config, IneffectiveOption, Limit, Measure, Members, OnMissingKey, OnStoreFailure,
    Override, Policy, Scope, Span,
};

const MAX_KEY_PARTS: usize = 16;
const LEAKY_BUCKET_WAIT: Duration = Duration::from_millis(500);

section!(LimitFields {
    ..budget: BudgetFields;
    ..measure: MeasureFields;
    ..guard: GuardFields;
    ..sharing: SharingFields;
    key: Vec<Attribute> = text().list().read_by(key).or(Attribute::Ip),
        format!("What tells clients apart: {}.", Attribute::forms().join(", "));
    domain: Option<String> = name().optional(), "Counts Envoy's descriptors in this domain, or with * in all.";
    replaces: Vec<Node> = text().list(), "Limits that are left out of an Envoy call that this one applies to.";
    max_wait: Option<Duration> = duration_or_off().optional(), "How long a request may queue for its turn.";
    on_missing_key: OnMissingKey = choice(OnMissingKey::default()), "When a part of the key is absent.";
    all_routes: bool = flag(), "Applies to every route.";
    scope: Scope = choice(Scope::default()), "Counted across replicas, or by each.";
    on_store_failure: OnStoreFailure = choice(OnStoreFailure::default()), "While Redis is away.";
    overrides: Vec<PlanFields> = PlanFields::mapping().list(), "Plans with other budgets. The first match wins.";
    exempt: MemberFields = MemberFields::mapping(), "Clients that are neither counted nor refused.";
    shadow: bool = flag(), "Counts and reports, but never delays or refuses.";
    count_status: Vec<RangeInclusive<u16>> = parsed(statuses).one_or_more().or_value(Vec::new()),
        "Only these statuses count, such as 401 or 5xx.";
    ban: Duration = duration_or_off().or("off"), "After a refusal, how long that client stays refused.";
    on_limit: TargetFields = TargetFields::mapping(), "Serves in place of the standard 429.";
    reveal_keys: bool = flag(), "Shows keys in clear on the dashboard and in logs, and stores them in Redis.";
    headers: Option<[HeaderName; 3]> = parsed(own_headers).optional(),
        "A prefix, such as X-Quota, for this limit's own -Limit, -Remaining and -Reset headers.";
});

section!(PlanFields {
    ..members: MemberFields;
    ..guard: GuardFields;
    ..amounts: AmountFields;
    name: Option<String> = name().optional(), "The plan's name.";
});

pub struct Limits {
    pub names: Names,
    pub all: Vec<Limit>,
    pub on_all_routes: Vec<usize>,
}

impl Limits {
    pub fn read(
        definitions: &[LimitFields],
        upstreams: &mut Upstreams,
        mentions: &mut Mentions,
    ) -> Result<Self> {
        let names = Names::of("limits", definitions.iter().map(|fields| &fields.node))?;
        let mut limits = Self { names, all: Vec::new(), on_all_routes: Vec::new() };
        for fields in definitions {
            let limit = limit(fields, upstreams, mentions)?;
            deciders::check_limit(&limit, &fields.node)?;
            if fields.all_routes.get()? {
                limits.on_all_routes.push(limits.names.refer(fields.node.key(), &fields.node)?);
            } else if limit.domain.is_some() {
                limits.names.refer(fields.node.key(), &fields.node)?;
            }
            limits.all.push(limit);
        }
        for (at, fields) in definitions.iter().enumerate() {
            for node in fields.replaces.get()? {
                let other = limits.names.refer(node.text()?, &node)?;
                deciders::check_replaced(&limits.all[at], &limits.all[other], &node)?;
                limits.all[at].replaces.push(other);
            }
        }
        Ok(limits)
    }
}

fn limit(fields: &LimitFields, upstreams: &mut Upstreams, mentions: &mut Mentions) -> Result<Limit> {
    let key = fields.key.get()?;
    key.iter()
        .for_each(|part| mentions.vocabulary.note(part, fields.key.written.as_ref().unwrap_or(&fields.node)));
    if !key.iter().any(Attribute::may_be_missing) {
        forbid(&[&fields.on_missing_key], "as every request has this key; remove it, or set `key`")?;
    }
    let measure = fields.measure.read()?;
    let budget = budget::read(&fields.budget, &fields.budget.amounts, &measure)?;
    if !measure.is_requests() {
        budget.check_measurable().map_err(|why| fields.measure.measure.error(why))?;
    }
    let domain = fields.domain.get()?;
    let policy = policy(fields, &budget, &measure)?;
    if policy.adaptive_min.is_some() && key != [Attribute::Global] {
        return Err(fields.key.error("`adaptive` finds one number for all clients; write `key: global`"));
    }
    Ok(Limit {
        replaces: Vec::new(),
        name: fields.node.key().into(),
        sharing: fields.sharing.read(&key, &budget, &policy, mentions)?,
        policy,
        on_missing_key: if domain.is_some() { OnMissingKey::Skip } else { fields.on_missing_key.get()? },
        overrides: plans(fields, &key[0], mentions)?,
        guard: fields.guard.read(mentions)?,
        exempt: fields.exempt.read(|exempt| members::read(&exempt, &key[0], mentions))?.unwrap_or_default(),
        count_status: fields.count_status.get()?,
        on_limit: fields.on_limit.read(|target| upstreams.target(&target, StatusCode::TOO_MANY_REQUESTS))?,
        reveal_keys: fields.reveal_keys.get()?,
        domain,
        headers: fields.headers.get()?,
        key,
        budget,
        measure,
    })
}

fn policy(fields: &LimitFields, budget: &Budget, measure: &Measure) -> Result<Policy> {
    let queues = matches!(budget, Budget::LeakyBucket { .. })
        && fields.domain.written.is_none()
        && *measure != Measure::Bytes;
    let adaptive_min = fields.budget.amounts.adaptive_min()?;
    let policy = Policy {
        adaptive_min,
        scope: if adaptive_min.is_some() { Scope::Local } else { fields.scope.get()? },
        on_store_failure: fields.on_store_failure.get()?,
        max_wait: fields.max_wait.get()?.or(queues.then_some(LEAKY_BUCKET_WAIT)).unwrap_or_default(),
        ban: fields.ban.get()?,
        shadow: fields.shadow.get()?,
        refundable: fields.count_status.written.is_some(),
        charging: measure.charging(),
    };
    for IneffectiveOption { key, because, fix, .. } in policy.ineffective_options(budget) {
        fields.node.get(key).map_or(Ok(()), |node| node.forbid(&format!("{because}; {fix}")))?;
    }
    if policy.shadow {
        forbid(&[&fields.on_limit], "with `shadow`, which never refuses; remove one")?;
        forbid(&[&fields.headers], "with `shadow`, which clients never hear of; remove one")?;
    }
    Ok(policy)
}

fn plans(limit: &LimitFields, first_part: &Attribute, mentions: &mut Mentions) -> Result<Vec<Override>> {
    let mut names = HashSet::new();
    let plans = limit.overrides.get()?.into_iter().map(|plan| {
        if AmountFields::names().iter().all(|key| plan.node.get(key).is_none()) {
            return Err(plan.node.error("changes nothing; add `rate`, `burst` or `concurrency`"));
        }
        let name = plan.name.get()?.unwrap_or(format!("plan-{}", names.len() + 1));
        if !names.insert(name.clone()) {
            return Err(plan.node.error("an earlier plan has this name; rename one"));
        }
        let budget = budget::read(&limit.budget, &plan.amounts, &limit.measure.read()?)?;
        if limit.budget.amounts.adaptive_min()?.or(plan.amounts.adaptive_min()?).is_some() {
            return Err(plan.node.error("a plan does not go with `adaptive`; use `priority`"));
        }
        let guard = plan.guard.read(mentions)?;
        let members = match plan.members.is_empty() {
            true if guard.is_empty() && plan.name.written.is_some() => Some(Members::default()),
            true if guard.is_empty() => {
                let fix = "add `when`, `keys`, `keys_file` or `ips`, or a `name` to assign it by";
                return Err(plan.node.error(format!("names no clients; {fix}")));
            }
            true => None,
            false => Some(members::read(&plan.members, first_part, mentions)?),
        };
        Ok(Override { name, budget, members, guard })
    });
    plans.collect()
}

fn key(list: &Node) -> Result<Vec<Attribute>> {
    let parts = text().read_by(key_part).one_or_more().read(list)?;
    if parts.len() > MAX_KEY_PARTS {
        return Err(list.error(format!("a key has at most {MAX_KEY_PARTS} parts")));
    }
    for (at, (part, node)) in parts.iter().zip(list.items()).enumerate() {
        if part.keeps_spelling() {
            return Err(node.error("changes as a client respells its request; use `path` or `query:NAME`"));
        }
        if parts[..at].contains(part) || (*part == Attribute::Global && parts.len() > 1) {
            return Err(node.error("has no effect beside the key's other parts; remove it"));
        }
    }
    Ok(parts)
}

fn key_part(node: &Node) -> Result<Attribute> {
    if node.is_map() {
        return Err(node.error("write a part with no space after the colon, like header:x-api-key"));
    }
    node.parsed(parse_attribute)
}

fn own_headers(prefix: &str) -> Result<[HeaderName; 3], &'static str> {
    const NOT_A_PREFIX: &str = "is not the start of a header's name; write it like X-Quota";
    let is_word = prefix.ends_with(|c: char| c.is_ascii_alphanumeric());
    let name = |end| format!("{prefix}-{end}").parse().ok().filter(|_| is_word).ok_or(NOT_A_PREFIX);
    Ok([name("limit")?, name("remaining")?, name("reset")?])
}

fn statuses(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let text = text.to_ascii_lowercase();
    let bound =
        |digits| text.replace("xx", digits).parse().ok().filter(|status| (100..=599).contains(status));
    let range = bound("00").zip(bound("99")).filter(|_| text.len() == 3);
    range.map(|(first, last)| first..=last).ok_or("is not a status; write it like 401 or 5xx")
}

pub fn describe(f: &mut Formatter<'_>, config: &Config, limit: &Limit) -> fmt::Result {
    let policy = limit.policy;
    let whom = match limit.key[..] {
        [Attribute::Global] => "All clients together get".into(),
        _ => format!("Each {} gets", joined(limit.key.iter().map(Attribute::noun), " and ")),
    };
    writeln!(
        f,
        "  {}: {}\n    {whom} {}.",
        limit.name,
        limit.budget,
        allowance(&limit.budget, &limit.measure)
    )?;
    deciders::describe_limit(f, config, limit)?;
    let mut say = |sentence: &str| writeln!(f, "    {sentence}.");
    if let Some(sentence) = measure::describe(limit) {
        say(&sentence)?;
    }
    if !limit.guard.is_empty() {
        say(&format!("It applies {}", limit.guard))?;
    }
    if let Some(forgeable) = forgeable(limit.guard.tests()) {
        say(&format!("Whether it applies rests on {forgeable}"))?;
    }
    for plan in &limit.overrides {
        let conditions = (!plan.guard.is_empty()).then(|| plan.guard.to_string());
        let who = joined(plan.members.iter().map(members::describe).chain(conditions), ", ");
        say(&format!("Plan {} ({who}) gets {}", plan.name, allowance(&plan.budget, &limit.measure)))?;
        let by_key = plan.members.as_ref().and_then(|members| members::forgeable(members, &limit.key[0]));
        if let Some(forgeable) = forgeable(plan.guard.tests()).or(by_key) {
            say(&format!("That plan rests on {forgeable}"))?;
        }
    }
    if !limit.exempt.ips.is_empty() || !limit.exempt.keys.is_empty() {
        say(&format!("Exempt: {}", members::describe(&limit.exempt)))?;
    }
    if let Some(forgeable) = members::forgeable(&limit.exempt, &limit.key[0]) {
        say(&format!("That exemption rests on {forgeable}"))?;
    }
    if limit.domain.is_none() && limit.key.iter().any(Attribute::may_be_missing) {
        say(match limit.on_missing_key {
            OnMissingKey::Ip => "A request without that key is counted by its address",
            OnMissingKey::Reject => "A request without that key is rejected with 401",
            OnMissingKey::Skip => "A request without that key skips this limit",
        })?;
    }
    if !limit.count_status.is_empty() {
        let statuses = limit.count_status.iter().map(|range| match range.start() {
            only if only == range.end() => only.to_string(),
            first => format!("{}xx", first / 100),
        });
        say(&format!("Only requests answered {} count", joined(statuses, " or ")))?;
    }
    if !policy.max_wait.is_zero() {
        say(&format!("A request waits in a queue up to {} for its turn", Span(policy.max_wait)))?;
    }
    overload::describe(limit).iter().try_for_each(|sentence| say(sentence))?;
    if !policy.ban.is_zero() {
        say(&format!("A refused client is banned for {}", Span(policy.ban)))?;
    }
    if let Some(target) = &limit.on_limit {
        say(&format!(
            "In place of a {}, a request over the limit {}",
            if policy.adaptive_min.is_some() { 503 } else { 429 },
            fate(config, target)
        ))?;
    }
    if policy.shadow {
        say("In shadow: it counts and reports, but never delays or refuses")?;
    }
    if let Some([limit, remaining, reset]) = &limit.headers {
        say(&format!("Its figures are sent as {limit}, {remaining} and {reset}"))?;
    }
    if limit.reveal_keys {
        say("Its keys are shown in clear on the dashboard and in logs")?;
    }
    match (policy.scope, policy.on_store_failure) {
        _ if config.redis.is_none() => Ok(()),
        (Scope::Local, _) => say("Each replica counts on its own"),
        (_, OnStoreFailure::Local) => say("While Redis is away, each replica enforces the full limit"),
        (_, OnStoreFailure::Share) => say(
            "While Redis is away, each replica admits its share of what the client had left, by where that client's requests went",
        ),
        (_, OnStoreFailure::Allow) => say("While Redis is away, every request is allowed"),
        (_, OnStoreFailure::Deny) if limit.domain.is_some() => {
            say("While Redis is away, every call is over the limit")
        }
        (_, OnStoreFailure::Deny) => say("While Redis is away, every request gets 503"),
    }
}
