//! What a fingerprint does not tell, and a list of clients needs: a key that may be shown, and a plan
//! that was chosen by something else in the request.
//!
//! A label is stored beside the client's state, in the background. No decision ever reads one.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::redis::{Redis, StoreError};
use super::rule::StateId;
use super::table::Table;
use crate::clock::{Clock, micros};
use crate::fingerprint::Fingerprint;

/// With the pause after each batch, these bound what a flood of new clients can ask of Redis.
const BATCH: usize = 200;
const PAUSE: Duration = Duration::from_millis(20);
const MOST_WAITING: usize = 20 * BATCH;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Label {
    pub key: Option<String>,
    /// The key is there only because its limit had `reveal_keys`.
    pub is_secret: bool,
    pub plan: Option<String>,
}

/// A client, its key in Redis, the value, and how long to keep that.
type Write = (Fingerprint, Bytes, Bytes, Duration);

pub struct Labels(Place);

enum Place {
    Memory(Table<Label>, Clock),
    Redis(Arc<Redis>, mpsc::Sender<Write>),
}

impl Labels {
    pub(super) fn in_memory(max_keys: usize, clock: Clock) -> Self {
        Self(Place::Memory(Table::new(max_keys), clock))
    }

    /// Starts its task on the current tokio runtime.
    pub(super) fn in_redis(redis: Arc<Redis>) -> Self {
        let (sender, receiver) = mpsc::channel(MOST_WAITING);
        tokio::spawn(write_batches(redis.clone(), receiver));
        Self(Place::Redis(redis, sender))
    }

    /// Whether a label that is put now will be kept.
    pub fn has_room(&self) -> bool {
        !matches!(&self.0, Place::Redis(_, sender) if sender.capacity() == 0)
    }

    /// An empty label removes the client's.
    pub fn put(&self, limit: &str, client: Fingerprint, label: Label, keep: Duration) {
        match &self.0 {
            Place::Memory(table, clock) if label == Label::default() => {
                let forgotten = clock.now();
                table.update_existing(id(limit, client), |it| (it.value, it.keep_until) = (label, forgotten));
            }
            Place::Memory(table, clock) => {
                let now = clock.now();
                table.update(id(limit, client), now, Label::default, |entry| {
                    (entry.value, entry.keep_until) = (label, now + micros(keep));
                });
            }
            Place::Redis(redis, sender) => {
                let key = redis.layout().label_key(limit, client).into();
                let _ = sender.try_send((client, key, label.encode(), keep));
            }
        }
    }

    /// The label of each of `clients`, in order.
    pub async fn read(&self, limit: &str, clients: &[Fingerprint]) -> Result<Vec<Label>, StoreError> {
        match &self.0 {
            Place::Memory(table, _) => {
                let label = |&client| table.update_existing(id(limit, client), |entry| entry.value.clone());
                Ok(clients.iter().map(|client| label(client).unwrap_or_default()).collect())
            }
            Place::Redis(redis, _) => {
                let key = |client| redis.layout().label_key(limit, client).into();
                redis.values(clients, key, |value, _| Label::decode(value).unwrap_or_default()).await
            }
        }
    }
}

fn id(limit: &str, client: Fingerprint) -> StateId {
    StateId::from(Fingerprint::of(limit).bits() ^ client.bits())
}

async fn write_batches(redis: Arc<Redis>, mut waiting: mpsc::Receiver<Write>) {
    let mut batch = Vec::new();
    while waiting.recv_many(&mut batch, BATCH).await > 0 {
        if redis.set_values(&batch).await.is_err() {
            // Each is put again within a minute if its client is still active.
            sleep(RETRY_AFTER).await;
        }
        batch.clear();
        sleep(PAUSE).await;
    }
}

impl Label {
    /// `s` for a secret key or else `p`, the plan, a zero byte and the key.
    fn encode(&self) -> Bytes {
        if *self == Self::default() {
            return Bytes::new();
        }
        let [plan, key] = [&self.plan, &self.key].map(|text| text.as_deref().unwrap_or_default());
        format!("{}{plan}\0{key}", if self.is_secret { 's' } else { 'p' }).into()
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let (kind, rest) = str::from_utf8(value).ok()?.split_at_checked(1)?;
        let (plan, key) = rest.split_once('\0')?;
        let [plan, key] = [plan, key].map(|text| (!text.is_empty()).then(|| text.to_owned()));
        Some(Self { key, is_secret: kind != "p", plan })
    }
}
