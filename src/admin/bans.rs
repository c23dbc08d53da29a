//! The bans that the dashboard lists. Finding every ban takes a pass over all of Redis, which is too much
//! for each refresh.
//!
//! So a replica notes whom operators have banned through it. Those clients and the most refused are the
//! candidates, and their states say which of them are banned now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::notes;
use super::refused::RefusedClient;
use super::status::{self, ClientStatus, Row};
use crate::admission::CompiledLimit;
use crate::clock::{Micros, duration, micros};
use crate::fingerprint::Fingerprint;
use crate::limit::Limiter;
use crate::replica::Replica;

const TOPIC: &str = "bans";
/// Only this many of the fleet's bans are listed, the latest ones.
const MAX_LISTED: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
struct Ban {
    limit: String,
    fingerprint: String,
    began: Micros,
    ends: Micros,
}

/// The lock is held while the note is posted, so an older note never replaces a newer.
#[derive(Default)]
pub struct Bans(Mutex<Vec<Ban>>);

impl Bans {
    /// Call it before the ban is made, so that one whose outcome is unknown shows if it did take effect.
    pub async fn note(&self, limiter: &Limiter, limit: &CompiledLimit, rows: &[Row], span: Duration) {
        let (mut own, now) = (self.0.lock().await, limiter.date());
        own.extend(rows.iter().map(|row| Ban {
            limit: limit.config.name.clone(),
            fingerprint: row.client.fingerprint.to_string(),
            began: now,
            ends: now + micros(span),
        }));
        keep_latest(&mut own, now);
        let last_end = own.iter().map(|ban| ban.ends).max().unwrap_or(now);
        // If this fails, so will the ban.
        let _ = notes::post(limiter, TOPIC, &*own, duration(last_end - now)).await;
    }

    /// Those that end soonest come first. What cannot be read is left out.
    pub async fn in_force(&self, replica: &Replica, most_refused: &[RefusedClient]) -> Vec<ClientStatus> {
        let (snapshot, limiter) = (replica.snapshot(), &replica.limiter);
        let mut noted = notes::of_others::<Vec<Ban>>(limiter, TOPIC).await.unwrap_or_default().concat();
        noted.extend_from_slice(&self.0.lock().await);
        keep_latest(&mut noted, limiter.date());

        let mut candidates = BTreeMap::<_, BTreeSet<_>>::new();
        let refused = most_refused.iter().map(|who| (&who.limit, &who.fingerprint));
        for (limit, fingerprint) in noted.iter().map(|ban| (&ban.limit, &ban.fingerprint)).chain(refused) {
            candidates.entry(limit).or_default().extend(fingerprint.parse::<Fingerprint>().ok());
        }
        let mut bans = Vec::new();
        for (name, clients) in candidates {
            let Some(limit) = snapshot.rulebook.limit(name).filter(|it| !it.config.policy.shadow) else {
                continue;
            };
            let mut rows = Vec::from_iter(clients.into_iter().map(|client| Row::of(limit, client)));
            if status::read(limiter, limit, &mut rows, None).await.is_ok() {
                bans.extend(rows.iter().map(|row| row.status(limiter, limit)).filter(|status| status.banned));
            }
        }
        bans.sort_by(|a, b| a.ban_ends.cmp(&b.ban_ends));
        bans
    }
}

fn keep_latest(bans: &mut Vec<Ban>, now: Micros) {
    bans.retain(|ban| ban.ends > now);
    bans.sort_by_key(|ban| std::cmp::Reverse(ban.began));
    bans.truncate(MAX_LISTED);
}
