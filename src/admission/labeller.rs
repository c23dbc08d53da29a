//! Gives a client a [`Label`] where a list would otherwise know too little about it: its key under
//! `reveal_keys`, its address while it is banned, and a plan that its fingerprint does not tell.
//!
//! A worker remembers whom it has labelled lately, so that a busy client costs one write a minute.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use super::decision::ClaimResult;
use super::limit::{Claim, Client, CompiledLimit};
use crate::clock::duration;
use crate::limit::{Label, Limiter};

const REMEMBERED: usize = 4096;
const RENEW_EVERY: Duration = Duration::from_secs(60);

/// Gives a claim's key as text, if it may be shown.
pub(super) type VisibleKey<'a> = dyn Fn(&CompiledLimit, &Claim) -> Option<String> + 'a;

/// One worker's.
pub struct Labeller {
    limiter: Limiter,
    /// Made on first use. A client's fingerprint picks its place.
    recent: RefCell<Vec<Option<(Sighting, Instant)>>>,
}

/// What a label depends on.
#[derive(Clone, Copy, PartialEq)]
struct Sighting {
    client: Client,
    limit: usize,
    shows_key: bool,
}

impl Labeller {
    pub fn new(limiter: Limiter) -> Self {
        Self { limiter, recent: RefCell::default() }
    }

    #[inline]
    pub(super) fn note(&self, result: ClaimResult, visible_key: &VisibleKey, now: Instant) {
        if result.reading.banned || result.limit.has_labels {
            self.label(result, visible_key, now);
        }
    }

    fn label(
        &self,
        ClaimResult { limit, claim, reading }: ClaimResult,
        visible_key: &VisibleKey,
        now: Instant,
    ) {
        let client = Client { fingerprint: claim.client, plan: claim.plan, exempt: false };
        let shows_key = limit.config.reveal_keys || reading.banned;
        let sighting = Sighting { client, limit: claim.limit, shows_key };
        let mut recent = self.recent.borrow_mut();
        recent.resize(REMEMBERED, None);
        let place = &mut recent[(claim.client.bits() as usize ^ claim.limit) % REMEMBERED];
        if place.is_some_and(|(seen, until)| seen == sighting && now < until)
            || !self.limiter.labels.has_room()
        {
            return;
        }
        *place = Some((sighting, now + RENEW_EVERY));
        let key = shows_key.then(|| visible_key(limit, claim)).flatten();
        if key.is_some() || limit.has_labels {
            put_label(&self.limiter, limit, client, key, duration(reading.reset));
        }
    }
}

/// Labels a client for as long as its state can last, and `beyond` that.
pub fn put_label(
    limiter: &Limiter,
    limit: &CompiledLimit,
    client: Client,
    key: Option<String>,
    beyond: Duration,
) {
    let (name, plan) = (&limit.config.name, &limit.plans[client.plan]);
    let is_known = limit.client_by_fingerprint(client.fingerprint, None).plan == client.plan
        || limiter.assignments.find(name, client.fingerprint, |_| ()).is_some();
    let is_secret = key.is_some() && limit.config.reveal_keys;
    let label = Label { key, is_secret, plan: plan.name.clone().filter(|_| !is_known) };
    limiter.labels.put(name, client.fingerprint, label, plan.rule.longest_life() + RENEW_EVERY + beyond);
}
