//! Replicas cannot reach each other, so they leave notes in Redis. Under each topic a replica has one
//! note, which expires. Counting the notes under the heartbeat's topic gives the size of the fleet.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use fred::types::Value;
use parking_lot::Mutex;

use super::connection::{Connection, Reply};
use super::error::CallError;
use super::layout::Layout;
use super::script::Script;
use super::status::Status;

pub static NOTES: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../../lua/notes.lua")));

pub const HEARTBEAT_TOPIC: &str = "replicas";
const PRESENT_FOR: Duration = Duration::from_secs(4);
/// The fleet's size is the largest of this many counts. Right after an outage the other replicas'
/// heartbeats have lapsed, and this gives them time to connect again.
const COUNTS_KEPT: usize = 10;

/// Chosen at random when a replica starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId(pub u64);

/// Tells the fleet that this replica is present, and learns how many are.
pub struct Heartbeat {
    pub replica: ReplicaId,
    keys: [Bytes; 2],
    is_stopped: AtomicBool,
    counts: Mutex<VecDeque<u64>>,
    replicas: AtomicU64,
    status: Status,
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Differs between replicas, even those that start from one image at one moment.
pub fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// The script's arguments for posting a note. A `keep` of zero removes it.
pub fn encode(author: ReplicaId, note: Vec<u8>, keep: Duration) -> [Bytes; 3] {
    [author.to_string().into(), note.into(), keep.as_millis().to_string().into()]
}

pub fn decode(reply: Value) -> Vec<(ReplicaId, Vec<u8>)> {
    let note = |pair: &[Value]| {
        let author = u64::from_str_radix(&pair[0].as_str()?, 16).ok()?;
        Some((ReplicaId(author), pair[1].as_bytes()?.to_vec()))
    };
    reply.into_array().chunks_exact(2).filter_map(note).collect()
}

impl Heartbeat {
    pub fn new(layout: &Layout) -> Self {
        Self {
            replica: ReplicaId(random()),
            keys: layout.board_keys(HEARTBEAT_TOPIC).map(Bytes::from),
            is_stopped: AtomicBool::new(false),
            counts: Mutex::default(),
            replicas: AtomicU64::new(1),
            status: Status::default(),
        }
    }

    pub fn replicas(&self) -> u64 {
        self.replicas.load(Relaxed)
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub fn send<'a>(&self, connection: &'a Connection) -> Option<impl Future<Output = Reply> + use<'a>> {
        let note = encode(self.replica, Vec::new(), PRESENT_FOR);
        (!self.is_stopped.load(Relaxed)).then(|| connection.eval(&NOTES, &self.keys, &note, false))
    }

    /// Fails only with the connection, because limits can be shared without a count of the replicas.
    pub fn record(&self, reply: Reply) -> Result<(), CallError> {
        match reply {
            Ok(count) => {
                self.status.succeed();
                let mut counts = self.counts.lock();
                counts.truncate(COUNTS_KEPT - 1);
                counts.push_front(count.as_u64().unwrap_or_default());
                self.replicas.store(counts.iter().copied().fold(1, u64::max), Relaxed);
            }
            Err(error @ CallError::Broken(_)) => return Err(error),
            Err(error @ (CallError::Setup(_) | CallError::Rejected(_))) if self.status.fail(&error) => {
                tracing::warn!(
                    "cannot count the replicas, so each may take too large a share in an outage: {error}"
                );
            }
            Err(_) => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fleet_grows_at_once_and_shrinks_only_when_it_stays_smaller() {
        let heartbeat = Heartbeat::new(&Layout::new(""));
        let after =
            |count| heartbeat.record(Ok(Value::Integer(count))).map(|()| heartbeat.replicas()).unwrap();
        assert_eq!([1, 4, 1, 2, 3].map(after), [1, 4, 4, 4, 4]);
        assert_eq!([3; 8].map(after), [4, 4, 4, 4, 4, 4, 3, 3]);
    }
}
