//! One running Tidegate: what its workers and its admin port share, and what a reload replaces.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::watch;

use crate::admission::{Labeller, Rulebook, Sinks};
use crate::config::{self, Config};
use crate::inspect::Issuers;
use crate::limit::Limiter;
use crate::telemetry::access_log::AccessLog;
use crate::telemetry::{Metrics, MostRefused};
use crate::upstream::Upstream;

/// One configuration, ready to serve. A request keeps the one it arrived under.
pub struct Snapshot {
    pub rulebook: Arc<Rulebook>,
    /// In the order of [`Config::upstreams`].
    pub upstreams: Vec<Arc<Upstream>>,
    pub issuers: Arc<Issuers>,
}

impl Snapshot {
    /// An upstream that has not changed since `previous` keeps its health and its connections.
    fn build(config: Config, previous: Option<&Self>) -> anyhow::Result<Self> {
        let old = previous.into_iter().flat_map(|old| &old.upstreams);
        let known: HashMap<_, _> = old.map(|upstream| (&upstream.config().name, upstream)).collect();
        let upstreams = config
            .upstreams
            .iter()
            .map(|upstream| Upstream::new(upstream, known.get(&upstream.name).copied()))
            .collect::<Result<_, _>>()?;
        let issuers = Issuers::new(&config.issuers, previous.map(|old| &*old.issuers))?;
        let rulebook = Rulebook::new(config).context("the regular expressions are too large together")?;
        Ok(Self { rulebook: Arc::new(rulebook), issuers, upstreams })
    }

    pub fn config(&self) -> &Config {
        self.rulebook.config()
    }
}

pub struct Replica {
    pub limiter: Limiter,
    pub metrics: Metrics,
    pub most_refused: MostRefused,
    pub access_log: Arc<AccessLog>,
    snapshots: watch::Sender<Arc<Snapshot>>,
}

impl Replica {
    pub fn new(config: Config, limiter: Limiter) -> anyhow::Result<Arc<Self>> {
        let metrics = Metrics::default();
        metrics.register(|registry| limiter.register_metrics(registry));
        let replica = Self {
            limiter,
            access_log: AccessLog::new(&metrics),
            metrics,
            most_refused: MostRefused::default(),
            snapshots: watch::Sender::new(Arc::new(Snapshot::build(config, None)?)),
        };
        replica.prepare(replica.snapshot().config())?;
        Ok(Arc::new(replica))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Makes the meter, tables and log buffer that one worker writes to.
    pub fn sinks(&self) -> Rc<Sinks> {
        Rc::new(Sinks {
            meter: self.metrics.meter(),
            refusals: self.most_refused.table(),
            labeller: Labeller::new(self.limiter.clone()),
            log: self.access_log.buffer(),
        })
    }

    /// The current snapshot, and each later one.
    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.subscribe()
    }

    /// Serves `config` to every request from now on, or fails and changes nothing.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let snapshot = Snapshot::build(config, Some(&self.snapshot()))?;
        self.prepare(snapshot.config())?;
        self.snapshots.send_replace(Arc::new(snapshot));
        Ok(())
    }

    fn prepare(&self, config: &Config) -> anyhow::Result<()> {
        if let Some(destination) = &config.access_log {
            self.access_log.open(destination).with_context(|| match destination {
                config::AccessLog::File(path) => format!("cannot open access_log {}", path.display()),
                config::AccessLog::Stdout => "cannot open access_log".into(),
            })?;
        }
        self.metrics.set_expiries(&config.expiries);
        for limit in &config.limits {
            self.metrics.declare_limit(&limit.name);
            if !limit.overrides.is_empty() {
                self.limiter.assignments.follow();
            }
        }
        Ok(())
    }
}
