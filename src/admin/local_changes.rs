//! Resets and bans under `scope: local`, where no state in Redis would carry them to the fleet.
//!
//! The replica that is asked posts its recent changes, and each replica with a local limit polls
//! for the ones it has not made yet.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::clients::{self, Query, Verb};
use super::notes;
use crate::clock::{Micros, micros};
use crate::config::Scope;
use crate::fingerprint::Fingerprint;
use crate::limit::{Limiter, StoreError};
use crate::proxy::Shared;

const BOARD: &str = "changes";
const POLL_EVERY: Duration = Duration::from_millis(400);
/// Long enough for a replica to get over a moment's trouble with Redis.
const KEEP: Duration = Duration::from_secs(10);

/// Its time comes first, to order changes that were made through different replicas.
type ChangeId = (Micros, u64);

#[derive(Serialize, Deserialize)]
struct Change {
    id: ChangeId,
    verb: Verb,
    limit: String,
    fingerprint: String,
    ban_for: Option<String>,
}

/// This replica's note. The lock is held while posting, so an older note never replaces a newer.
#[derive(Default)]
pub struct LocalChanges(Mutex<Vec<Change>>);

impl LocalChanges {
    pub async fn announce(
        &self,
        limiter: &Limiter,
        verb: Verb,
        query: &Query,
        client: Fingerprint,
    ) -> Result<(), StoreError> {
        let mut recent = self.0.lock().await;
        let now = jiff::Timestamp::now().as_microsecond();
        recent.retain(|change| now - change.id.0 < micros(KEEP));
        recent.push(Change {
            id: (now, fastrand::u64(..)),
            verb,
            limit: query.limit.clone(),
            fingerprint: client.to_string(),
            ban_for: query.ban_for.clone(),
        });
        let posted = notes::post(limiter, BOARD, &*recent, KEEP).await;
        // The operator is told that it failed, so it must not go out with the next one.
        posted.inspect_err(|_| drop(recent.pop()))
    }
}

/// Makes the changes that other replicas announce.
pub async fn follow(shared: &Shared) {
    let mut made = HashSet::<ChangeId>::new();
    while shared.limiter.store_up().is_some() {
        tokio::time::sleep(POLL_EVERY).await;
        if !has_local_limit(shared) {
            continue;
        }
        let Ok(notes) = notes::of_others::<Vec<Change>>(&shared.limiter, BOARD).await else {
            continue;
        };
        let mut changes: Vec<_> = notes.iter().flatten().collect();
        changes.sort_by_key(|change| change.id);
        for change in changes.iter().filter(|change| !made.contains(&change.id)) {
            if change.make(shared).await.is_none() {
                tracing::warn!(limit = change.limit, "another replica's change does not apply here");
            }
        }
        made = changes.iter().map(|change| change.id).collect();
    }
}

fn has_local_limit(shared: &Shared) -> bool {
    let snapshot = shared.snapshot();
    let mut limits = snapshot.config().limits.iter();
    limits.any(|limit| limit.policy.scope == Scope::Local)
}

impl Change {
    async fn make(&self, shared: &Shared) -> Option<()> {
        let snapshot = shared.snapshot();
        let limit = snapshot.rulebook.limit(&self.limit)?;
        let client = self.fingerprint.parse().ok()?;
        let adjustment = self.verb.adjustment(self.ban_for.as_deref()).ok()?;
        clients::change(&shared.limiter, limit, client, adjustment).await.ok()
    }
}
