//! Resets and bans under `scope: local`, where no state in Redis would carry them to the fleet.
//!
//! The replica that is asked posts its recent changes, and each replica with a local limit polls
//! for the ones it has not applied yet.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::notes;
use super::query::Query;
use super::verb::{Verb, adjust_every_plan};
use crate::clock::{Micros, micros};
use crate::config::Scope;
use crate::fingerprint::Fingerprint;
use crate::limit::{ChangeError, StoreError};
use crate::replica::Replica;

const TOPIC: &str = "changes";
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

/// The lock is held across calls to Redis, so an older note never replaces a newer and no change
/// is applied twice.
#[derive(Default)]
pub struct LocalChanges(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// This replica's note.
    announced: Vec<Change>,
    /// The changes in the others' notes, as of the last look. All have been applied here.
    followed: HashSet<ChangeId>,
}

impl LocalChanges {
    /// Tells the other replicas of a change that the caller is about to make.
    pub async fn announce(
        &self,
        replica: &Replica,
        verb: Verb,
        query: &Query,
        clients: &[Fingerprint],
    ) -> Result<(), ChangeError> {
        let mut known = self.0.lock().await;
        // Earlier changes go first. Applied by the next poll, one of them could undo this one.
        known.catch_up(replica).await.map_err(|_| ChangeError::NotMade)?;
        let now = replica.limiter.date();
        known.announced.retain(|change| now - change.id.0 < micros(KEEP));
        let earlier = known.announced.len();
        known.announced.extend(clients.iter().map(|client| Change {
            id: (now, fastrand::u64(..)),
            verb,
            limit: query.limit.clone(),
            fingerprint: client.to_string(),
            ban_for: query.span.clone(),
        }));
        notes::post(&replica.limiter, TOPIC, &known.announced, KEEP).await.map_err(|_| {
            // It is not made here, so it must not go out with the next one.
            known.announced.truncate(earlier);
            ChangeError::Unknown
        })
    }

    /// Applies the changes that other replicas announce, for as long as it runs.
    pub async fn follow(&self, replica: &Replica) {
        while replica.limiter.has_redis() {
            tokio::time::sleep(POLL_EVERY).await;
            if has_local_limit(replica) {
                // The limiter logs a failure, and the next poll reads the same notes.
                let _ = self.0.lock().await.catch_up(replica).await;
            }
        }
    }
}

impl Known {
    async fn catch_up(&mut self, replica: &Replica) -> Result<(), StoreError> {
        let notes: Vec<Vec<Change>> = notes::of_others(&replica.limiter, TOPIC).await?;
        let mut changes: Vec<_> = notes.iter().flatten().collect();
        changes.sort_by_key(|change| change.id);
        for change in changes.iter().filter(|change| !self.followed.contains(&change.id)) {
            if change.apply(replica).await.is_none() {
                tracing::warn!(limit = change.limit, "another replica's change does not apply here");
            }
        }
        self.followed = changes.iter().map(|change| change.id).collect();
        Ok(())
    }
}

fn has_local_limit(replica: &Replica) -> bool {
    let snapshot = replica.snapshot();
    let mut limits = snapshot.config().limits.iter();
    limits.any(|limit| limit.policy.scope == Scope::Local)
}

impl Change {
    async fn apply(&self, replica: &Replica) -> Option<()> {
        let snapshot = replica.snapshot();
        let limit = snapshot.rulebook.limit(&self.limit)?;
        let client = self.fingerprint.parse().ok()?;
        let adjustment = self.verb.adjustment(self.ban_for.as_deref()).ok()??;
        adjust_every_plan(&replica.limiter, limit, client, adjustment).await.ok()
    }
}
