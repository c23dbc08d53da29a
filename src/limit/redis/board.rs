//! Boards: a short-lived note from each replica, for the others to read. One counts the replicas.

use std::fmt;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::connection::Value;
use super::{Redis, StoreError, script};

const ROLL: &str = "replicas";
const HEARTBEAT: Duration = Duration::from_secs(1);
const PRESENT_FOR: Duration = Duration::from_secs(4);

/// Chosen at random when a replica starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId(pub u64);

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Redis {
    /// Returns how many notes the board has. A `keep` of zero takes this replica's down.
    pub async fn post(&self, board: &str, note: Vec<u8>, keep: Duration) -> Result<u64, StoreError> {
        let arguments = [self.replica.to_string().into(), note.into(), keep.as_millis().to_string().into()];
        self.on_board(board, &arguments).await?.as_u64().ok_or(StoreError)
    }

    pub async fn read(&self, board: &str) -> Result<Vec<(ReplicaId, Vec<u8>)>, StoreError> {
        let fields = self.on_board(board, &[]).await?.into_array();
        let note = |pair: &[Value]| {
            let replica = u64::from_str_radix(&pair[0].as_str()?, 16).ok()?;
            Some((ReplicaId(replica), pair[1].as_bytes()?.to_vec()))
        };
        Ok(fields.chunks_exact(2).filter_map(note).collect())
    }

    pub async fn leave(&self) {
        self.leaving.store(true, Relaxed);
        let _ = self.post(ROLL, Vec::new(), Duration::ZERO).await;
    }

    async fn on_board(&self, board: &str, arguments: &[Bytes]) -> Result<Value, StoreError> {
        let keys = self.site.layout.board_keys(board).map(Bytes::from);
        self.eval(0, &script::BOARD, &keys, arguments, Instant::now() + self.site.timeout)
            .await
            .map_err(|_| StoreError)
    }
}

pub async fn beat(redis: Weak<Redis>) {
    while let Some(redis) = redis.upgrade().filter(|redis| !redis.leaving.load(Relaxed)) {
        let rest = match redis.post(ROLL, Vec::new(), PRESENT_FOR).await {
            Ok(present) => {
                redis.replicas.store(present.max(1), Relaxed);
                HEARTBEAT
            }
            Err(StoreError) => HEARTBEAT / 10,
        };
        drop(redis);
        sleep(rest).await;
    }
}
