//! One issuer's keys, kept up to date for all workers.
//!
//! Keys are fetched ahead of need, and a set is replaced only by another good one. A token with an
//! unknown `kid` may be the first sign of a rotation, or may be made up. So it starts a fetch, but
//! only once in a while.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::fetch::fetch;
use crate::config::{JwksUrl, KeySource};
use crate::jwt::Key;

const REFRESH_EVERY: Duration = Duration::from_mins(5);
/// After a failure the pause starts at the first, and doubles up to the second.
const RETRY_AFTER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));
const ON_DEMAND_EVERY: Duration = Duration::from_secs(10);
/// The longest that a request waits for a fetch.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct KeyRing {
    pub source: KeySource,
    keys: ArcSwapOption<Vec<Key>>,
    /// How often the keys have changed.
    changes: AtomicU64,
    started: AtomicBool,
    demand: Arc<Notify>,
    last_demand: Mutex<Option<Instant>>,
    /// True during the first fetch, and during one that a token asked for.
    is_awaited: watch::Sender<bool>,
}

impl KeyRing {
    pub fn new(source: &KeySource) -> Result<Arc<Self>, &'static str> {
        let keys = match source {
            KeySource::Jwks(_) => None,
            KeySource::File(text) => Some(Key::all_in_file(&text.0)?),
            KeySource::Secret(secret) => Some(vec![Key::secret(&secret.0)?]),
        };
        Ok(Arc::new(Self {
            source: source.clone(),
            is_awaited: watch::Sender::new(keys.is_none()),
            keys: ArcSwapOption::from_pointee(keys),
            changes: 0.into(),
            started: false.into(),
            demand: Arc::default(),
            last_demand: Mutex::default(),
        }))
    }

    /// Keeps fetching on this runtime until the ring is dropped, unless that has begun.
    pub fn start(self: &Arc<Self>) {
        if let KeySource::Jwks(source) = &self.source
            && !self.started.swap(true, Relaxed)
        {
            tokio::spawn(keep_fresh(Arc::downgrade(self), source.clone(), self.demand.clone()));
        }
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    /// `None` if no set has arrived.
    pub async fn keys(&self) -> Option<Arc<Vec<Key>>> {
        if self.keys.load().is_none() {
            self.wait_for_fetch().await;
        }
        self.keys.load_full()
    }

    /// Fetches now, unless a token has asked for that lately.
    pub async fn refresh(&self) {
        if matches!(self.source, KeySource::Jwks(_)) && self.take_turn() {
            self.is_awaited.send_replace(true);
            self.demand.notify_one();
        }
        self.wait_for_fetch().await;
    }

    fn take_turn(&self) -> bool {
        let mut last = self.last_demand.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= ON_DEMAND_EVERY);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }

    async fn wait_for_fetch(&self) {
        let _ = timeout(PATIENCE, self.is_awaited.subscribe().wait_for(|is_awaited| !is_awaited)).await;
    }

    /// Takes the keys in `jwks`, unless it is the same as `known`.
    fn replace(&self, jwks: Bytes, known: &mut Option<Bytes>) -> anyhow::Result<()> {
        if known.as_ref() != Some(&jwks) {
            let keys = Key::all_in_jwks(&jwks, false).map_err(|why| anyhow::anyhow!("the answer {why}"))?;
            self.keys.store(Some(Arc::new(keys)));
            self.changes.fetch_add(1, Relaxed);
            *known = Some(jwks);
        }
        Ok(())
    }
}

async fn keep_fresh(ring: Weak<KeyRing>, source: JwksUrl, demand: Arc<Notify>) {
    let (mut known, mut retry_after) = (None, None::<Duration>);
    while let Some(ring) = ring.upgrade() {
        let url = source.shown();
        retry_after =
            match (fetch(&source).await.and_then(|jwks| ring.replace(jwks, &mut known)), retry_after) {
                (Ok(()), None) => None,
                (Ok(()), Some(_)) => {
                    tracing::info!(url, "the issuer's keys have arrived");
                    None
                }
                (Err(cause), None) => {
                    let effect =
                        if known.is_some() { "the last ones stay in use" } else { "its tokens get 503" };
                    tracing::warn!(
                        url,
                        cause = format!("{cause:#}"),
                        "cannot fetch the issuer's keys, so {effect}"
                    );
                    Some(RETRY_AFTER.0)
                }
                (Err(_), Some(pause)) => Some(RETRY_AFTER.1.min(pause * 2)),
            };
        ring.is_awaited.send_replace(false);
        drop(ring);
        let _ = timeout(retry_after.unwrap_or(REFRESH_EVERY), demand.notified()).await;
    }
}
