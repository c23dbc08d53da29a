//! Notes in JSON for the other replicas. Under each topic a replica has one note, which expires.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::reply::to_json;
use crate::limit::{Limiter, StoreError};

pub async fn post(
    limiter: &Limiter,
    topic: &str,
    note: &impl Serialize,
    keep: Duration,
) -> Result<(), StoreError> {
    limiter.post(topic, to_json(note), keep).await
}

/// The other replicas' notes. One that another version wrote in another form is passed over.
pub async fn of_others<T: DeserializeOwned>(limiter: &Limiter, topic: &str) -> Result<Vec<T>, StoreError> {
    let notes = limiter.read(topic).await?;
    let others = notes.iter().filter(|(author, _)| *author != limiter.replica_id());
    Ok(others.filter_map(|(_, note)| serde_json::from_slice(note).ok()).collect())
}
