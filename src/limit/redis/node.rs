//! One Redis server, and the breaker in front of it.
//!
//! The first failed call drops the connection, so later requests do not wait. A fresh connection
//! is trusted only once a probe has written through it in time.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::connection::{CallError, Connection, Kind, Server};
use super::{Site, script, within};
use crate::clock::Micros;

const PROBE_EVERY: Duration = Duration::from_secs(1);
/// How often the connection is looked at, and the first pause before connecting again.
const WATCH: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Node {
    pub server: Server,
    connection: ArcSwapOption<Connection>,
    /// A hash tag that this server owns, for the probe's key.
    pub tag: AtomicUsize,
    /// Redis's clock less this machine's.
    clock_offset: AtomicI64,
    trouble: Trouble,
}

/// Logs each change of state once, however many requests meet it.
#[derive(Default)]
pub struct Trouble(Mutex<Option<Condition>>);

#[derive(PartialEq)]
enum Condition {
    Up,
    Down,
    Misconfigured,
}

impl Trouble {
    /// Returns whether this is news. A mistake in the set-up is news even during an outage.
    pub fn begin(&self, site: &Site, error: &CallError) -> bool {
        let mut condition = self.0.lock();
        let next = match error {
            CallError::Setup(mistake) => {
                site.mistake.lock().get_or_insert_with(|| mistake.clone());
                Condition::Misconfigured
            }
            _ if *condition == Some(Condition::Misconfigured) => return false,
            _ => Condition::Down,
        };
        condition.replace(next) != *condition
    }

    /// Returns whether this is news.
    pub fn end(&self) -> bool {
        self.0.lock().replace(Condition::Up) != Some(Condition::Up)
    }

    pub fn is_present(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|condition| *condition != Condition::Up)
    }
}

impl Node {
    /// The node is supervised for as long as it is held.
    pub fn start(site: &Arc<Site>, server: Server, tag: usize) -> Arc<Self> {
        let node = Arc::new(Self {
            server,
            connection: ArcSwapOption::empty(),
            tag: tag.into(),
            clock_offset: AtomicI64::new(0),
            trouble: Trouble::default(),
        });
        tokio::spawn(supervise(Arc::downgrade(&node), site.clone()));
        node
    }

    pub fn connection(&self) -> Option<Arc<Connection>> {
        self.connection.load_full().filter(|connection| !connection.is_closed())
    }

    pub fn is_up(&self) -> bool {
        self.connection.load().is_some()
    }

    pub fn is_down(&self) -> bool {
        self.trouble.is_present()
    }

    pub fn now(&self) -> Micros {
        jiff::Timestamp::now().as_microsecond() + self.clock_offset.load(Relaxed)
    }

    /// Opens the breaker, unless `connection` has been replaced already.
    pub fn fail(&self, site: &Site, connection: &Arc<Connection>, error: &CallError) {
        let previous = self.connection.compare_and_swap(connection, None);
        if previous.as_ref().is_some_and(|previous| Arc::ptr_eq(previous, connection)) {
            self.report(site, error);
        }
    }

    fn report(&self, site: &Site, error: &CallError) {
        if self.trouble.begin(site, error) {
            tracing::warn!(server = %self.server, "Redis is unavailable, so on_store_failure applies: {error}");
        }
    }

    async fn connect(&self, site: &Site) {
        let probed = async {
            let connection = site.endpoint.connect(&self.server).await?;
            self.probe(site, &connection).await.map(|()| connection)
        };
        match probed.await {
            Ok(connection) => {
                if self.trouble.end() {
                    tracing::info!(server = %self.server, "Redis is up, and limits are shared");
                }

                self.connection.store(Some(Arc::new(connection)));
            }
            Err(error) => self.report(site, &error),
        }
    }

    async fn probe(&self, site: &Site, connection: &Connection) -> Result<(), CallError> {
        let tags = match site.endpoint.kind {
            Kind::Cluster => vec![self.tag.load(Relaxed)],
            _ => vec![0, 1],
        };
        let keys: Vec<_> = tags.iter().map(|&tag| Bytes::from(site.layout.probe_key(tag))).collect();
        match within(Instant::now() + site.timeout, connection.eval(&script::PROBE, &keys, &[], false)).await
        {
            Ok(reply) => {
                let mut times = reply.into_array().into_iter().map(|time| time.as_i64());
                let (time, first_probe) = (times.next().flatten(), times.next().flatten());
                let offset =
                    time.map_or(0, |time| time.clamp(0, 1 << 53) - jiff::Timestamp::now().as_microsecond());
                self.clock_offset.store(offset, Relaxed);
                // Data that goes while the connection stays was flushed on purpose.
                let known = std::mem::replace(&mut site.first_probes.lock()[tags[0]], first_probe);
                if known.is_some() && known != first_probe && !self.is_up() {
                    site.data_losses.fetch_add(1, Relaxed);
                }
                Ok(())
            }
            Err(CallError::Moved | CallError::Ask(_)) if !matches!(site.endpoint.kind, Kind::Cluster) => {
                Err(CallError::Setup(super::SetupError::IsCluster))
            }
            // The server is well, and the topology will catch up with its slots.
            Err(CallError::Moved | CallError::Ask(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

async fn supervise(node: Weak<Node>, site: Arc<Site>) {
    let (mut pause, mut probed) = (WATCH, Instant::now());
    while let Some(node) = node.upgrade() {
        let rest = match node.connection.load_full() {
            None => {
                node.connect(&site).await;
                probed = Instant::now();
                // This also grows while connections fail soon after they open, which calms a flapping server.
                pause = LONGEST_PAUSE.min(pause * 2);
                if node.is_up() { WATCH.max(pause / 2) } else { pause / 2 }
            }
            Some(connection) if connection.is_closed() => {
                node.fail(&site, &connection, &CallError::Broken("the connection closed".into()));
                Duration::ZERO
            }
            Some(connection) if probed.elapsed() >= PROBE_EVERY => {
                match node.probe(&site, &connection).await {
                    Ok(()) => pause = WATCH,
                    Err(error) => node.fail(&site, &connection, &error),
                }
                probed = Instant::now();
                WATCH
            }
            Some(_) => WATCH,
        };
        drop(node);
        sleep(rest).await;
    }
}
