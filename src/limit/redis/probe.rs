//! The health check that a server passes before it is used, and every second after that.
//!
//! A server can answer PING and still be unable to count: it may be read-only or full, or forbid a
//! command in the limit script. So the probe writes, and runs that script. The same round trip carries
//! this replica's heartbeat, so that the size of the fleet is known as soon as Redis is up.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use fred::types::Value;
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;

use super::connection::{Connection, Reply};
use super::error::{CallError, SetupError};
use super::layout::{Layout, TAGS};
use super::notes::Heartbeat;
use super::sample_call::sample_call;
use super::script::{LIMIT, Script};

static MARK: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../../lua/probe.lua")));

/// The probe, and what it has found out about the whole store.
pub struct Probe {
    pub heartbeat: Heartbeat,
    layout: Arc<Layout>,
    is_cluster: bool,
    /// A server that is not a Cluster has refused a script because its keys were in two slots.
    is_sharded_service: AtomicBool,
    /// For each hash tag, the value of the marker key when it was last read.
    markers: Mutex<[Option<i64>; TAGS.len()]>,
    data_losses: AtomicU64,
}

/// What a server does when its memory is full.
#[derive(Debug, PartialEq)]
pub enum Eviction {
    Never,
    Policy(String),
    Unknown,
}

impl Probe {
    pub fn new(layout: Arc<Layout>, is_cluster: bool) -> Self {
        Self {
            heartbeat: Heartbeat::new(&layout),
            layout,
            is_cluster,
            is_sharded_service: AtomicBool::new(false),
            markers: Mutex::default(),
            data_losses: AtomicU64::new(0),
        }
    }

    /// Whether a script must keep to the keys of one hash tag.
    pub fn is_sharded(&self) -> bool {
        self.is_cluster || self.is_sharded_service.load(Relaxed)
    }

    pub fn data_losses(&self) -> u64 {
        self.data_losses.load(Relaxed)
    }

    /// Probes a server whose lowest hash tag is `first_tag`. Returns its time, if it told it.
    pub async fn run(
        &self,
        connection: &Connection,
        first_tag: Option<usize>,
        is_new: bool,
    ) -> Result<Option<i64>, CallError> {
        let mut result = self.run_once(connection, first_tag, is_new).await;
        if matches!(result, Err(CallError::CrossSlot)) {
            self.is_sharded_service.store(true, Relaxed);
            result = self.run_once(connection, first_tag, is_new).await;
        }
        match result {
            Err(CallError::Moved(_) | CallError::Ask(_)) if !self.is_cluster => {
                Err(SetupError::IsCluster.into())
            }
            // The server is well, and the topology will catch up with its slots.
            Err(CallError::Moved(_) | CallError::Ask(_) | CallError::TryAgain) => Ok(None),
            result => result,
        }
    }

    async fn run_once(
        &self,
        connection: &Connection,
        first_tag: Option<usize>,
        is_new: bool,
    ) -> Result<Option<i64>, CallError> {
        let tag = first_tag.unwrap_or_default();
        // Any one shard of a sharded service may have failed or lost its data.
        let tags = if self.is_sharded_service.load(Relaxed) { 0..TAGS.len() } else { tag..tag + 1 };
        let marks = try_join_all(tags.clone().map(|tag| self.mark(connection, tag)));
        // Some commands are only needed once a state exists, so a new connection runs the script twice.
        let (keys, arguments) = sample_call(&self.layout, tag);
        let samples = (0..=u8::from(is_new)).map(|_| connection.eval(&LIMIT, &keys, &arguments, false));
        let samples = join_all(samples);
        let heartbeat = (first_tag == Some(0)).then(|| self.heartbeat.send(connection)).flatten();

        let marks = marks.await?;
        samples.await.into_iter().try_for_each(|reply| reply.map(drop))?;
        if let Some(heartbeat) = heartbeat {
            self.heartbeat.record(heartbeat.await)?;
        }
        let number = |mark: &Value, at: usize| mark.clone().into_array().get(at)?.as_i64();
        if first_tag.is_some() {
            self.compare_markers(tags.zip(marks.iter().map(|mark| number(mark, 1))));
        }
        Ok(marks.first().and_then(|mark| number(mark, 0)).map(|time| time.clamp(0, 1 << 53)))
    }

    /// Until a server is known to be sharded, a key in another slot goes along to find that out.
    fn mark<'a>(&self, connection: &'a Connection, tag: usize) -> impl Future<Output = Reply> + use<'a> {
        let tags = if self.is_sharded() { tag..=tag } else { 0..=1 };
        let keys: Vec<Bytes> = tags.map(|tag| self.layout.probe_key(tag).into()).collect();
        connection.eval(&MARK, &keys, &[], false)
    }

    /// A marker keeps its first value, so another value means that the key was lost.
    fn compare_markers(&self, read: impl Iterator<Item = (usize, Option<i64>)>) {
        let (mut markers, mut is_lost) = (self.markers.lock(), false);
        for (tag, marker) in read {
            let known = std::mem::replace(&mut markers[tag], marker);
            is_lost |= known.is_some() && known != marker;
        }
        if is_lost {
            self.data_losses.fetch_add(1, Relaxed);
            tracing::warn!("Redis has lost its data, as it does when it is flushed or restarts empty");
        }
    }
}

impl Eviction {
    pub fn ask(connection: &Connection) -> impl Future<Output = Result<Self, CallError>> {
        let reply = connection.command("INFO", vec!["memory".into()]);
        async {
            match reply.await {
                Ok(info) => Ok(Self::in_info(&info.as_str().unwrap_or_default())),
                Err(error @ CallError::Broken(_)) => Err(error),
                Err(_) => Ok(Self::Unknown),
            }
        }
    }

    /// A managed service may have a memory limit and not show it.
    fn in_info(info: &str) -> Self {
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
        match (field("maxmemory:"), field("maxmemory_policy:")) {
            (Some("0"), _) | (_, Some("noeviction")) => Self::Never,
            (_, Some(policy)) => Self::Policy(policy.into()),
            (_, None) => Self::Unknown,
        }
    }
}
