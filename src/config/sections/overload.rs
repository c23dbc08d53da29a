//! The keys of a concurrency limit that matter under overload: `adaptive`, `fair_by` and `priority`.

use super::condition::{self, condition, forgeable};
use super::mentions::Mentions;
use super::vocabulary::parse_attribute;
use crate::config::declare::*;
use crate::config::model::{Attribute, Budget, Limit, MAX_CLASSES, MAX_COUNT, MAX_PERMITS, Policy, Sharing};

section!(SharingFields {
    fair_by: Attribute = parsed(parse_attribute).or(Attribute::Ip),
        "What tells apart the clients that wait for a slot. The one that holds the fewest is next.";
    priority: Vec<Node> = condition().one_or_more().or_value(Vec::new()),
        "Conditions, from the most important down. A higher class gets a slot first.";
});

section!(ConcurrencyFields {
    adaptive: AdaptiveFields = AdaptiveFields::mapping(), "Each replica finds the number by itself.";
});

section!(AdaptiveFields {
    min: u64 = number(1, MAX_COUNT), "The fewest requests in flight that one replica allows.";
    max: u64 = number(1, MAX_COUNT), "The most, which is also where it starts.";
});

#[derive(Clone, Copy)]
pub struct Concurrency {
    pub max: u64,
    /// `None` for a fixed number.
    pub adaptive_min: Option<u64>,
}

/// A number, or `{adaptive: {min, max}}`.
pub fn concurrency() -> Type<Concurrency> {
    let fixed = || number::<u64>(0, MAX_PERMITS);
    either(fixed(), ConcurrencyFields::mapping()).read_by(move |node| {
        if !node.is_map() {
            return Ok(Concurrency { max: fixed().read(node)?, adaptive_min: None });
        }
        let bounds = ConcurrencyFields::mapping().read(node)?.adaptive.get()?;
        match (bounds.min.get()?, bounds.max.get()?) {
            (min, max) if min < max => Ok(Concurrency { max, adaptive_min: Some(min) }),
            _ => Err(bounds.max.error("must be more than `min`; for a fixed number, write `concurrency: N`")),
        }
    })
}

impl SharingFields {
    /// `None` if requests wait in order of arrival, or do not wait.
    pub fn read(
        &self,
        key: &[Attribute],
        budget: &Budget,
        policy: &Policy,
        mentions: &mut Mentions,
    ) -> Result<Option<Sharing>> {
        let no_line = match budget {
            Budget::Concurrency(_) if policy.shadow => Some("with `shadow`, which never queues; remove one"),
            Budget::Concurrency(_) if policy.max_wait.is_zero() => Some("as nothing waits; add `max_wait`"),
            Budget::Concurrency(_) => None,
            _ => Some("on a rate limit; it orders the requests that wait for a `concurrency` slot"),
        };
        if let Some(because) = no_line {
            return forbid(&[&self.fair_by, &self.priority], because).map(|()| None);
        }
        let (fair_by, priority) = (self.fair_by.get()?, self.priority.get()?);
        if key.contains(&fair_by) && fair_by != Attribute::Global {
            forbid(
                &[&self.fair_by],
                "as it is part of `key`, so each already has slots of its own; remove it",
            )?;
        }
        if priority.len() > MAX_CLASSES {
            return Err(self.priority.error(format!("takes at most {MAX_CLASSES} conditions")));
        }
        if priority.is_empty() && !tells_apart(&fair_by, key) {
            return Ok(None);
        }
        mentions.vocabulary.note(&fair_by, self.fair_by.written.as_ref().unwrap_or(&self.node));
        let priority = priority.iter().map(|class| condition::read(class, mentions));
        Ok(Some(Sharing { fair_by, priority: priority.collect::<Result<_>>()? }))
    }
}

fn tells_apart(fair_by: &Attribute, key: &[Attribute]) -> bool {
    *fair_by != Attribute::Global && !key.contains(fair_by)
}

/// The sentences of `check`.
pub fn describe(limit: &Limit) -> Vec<String> {
    let mut sentences = Vec::from_iter(limit.policy.adaptive_min.map(|min| {
        format!(
            "Each replica lowers that as far as {min} when the upstream slows or fails, and refuses with 503"
        )
    }));
    let Some(Sharing { fair_by, priority }) = &limit.sharing else { return sentences };
    for (class, condition) in (1..).zip(priority) {
        sentences.push(format!("Priority {class} of {} is for a request if {condition}", priority.len() + 1));
    }
    if let Some(forgeable) = forgeable(priority.iter().flat_map(|class| class.tests())) {
        sentences.push(format!("Priority rests on {forgeable}"));
    }
    if tells_apart(fair_by, &limit.key) {
        sentences.push(format!("A freed slot goes to the {} that holds the fewest", fair_by.noun()));
    }
    sentences
}
