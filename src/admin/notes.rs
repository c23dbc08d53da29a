//! Typed notes on the limiter's boards: one note for each replica, which expires.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::reply::to_json;
use crate::limit::{Limiter, StoreError};

pub async fn post(
    limiter: &Limiter,
    board: &str,
    note: &impl Serialize,
    keep: Duration,
) -> Result<(), StoreError> {
    limiter.post(board, to_json(note), keep).await
}

/// The other replicas' notes. One that another version wrote in another form is passed over.
pub async fn of_others<T: DeserializeOwned>(limiter: &Limiter, board: &str) -> Result<Vec<T>, StoreError> {
    let notes = limiter.read(board).await?;
    let others = notes.iter().filter(|(author, _)| *author != limiter.replica_id());
    Ok(others.filter_map(|(_, note)| serde_json::from_slice(note).ok()).collect())
}
