//! What all workers know about one upstream's servers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::breaker::Breaker;
use super::dial::Dialer;
use super::endpoint::EndpointList;
use super::error::SetupError;
use crate::config;

pub struct Upstream {
    pub(super) config: config::Upstream,
    pub(super) dialer: Dialer,
    pub(super) endpoints: EndpointList,
    pub(super) breaker: Option<Arc<Breaker>>,
    pub(super) started: AtomicBool,
}

pub struct Status {
    /// The addresses that the servers' names resolve to.
    pub servers: usize,
    pub healthy: usize,
    /// From when the breaker opens until a probe closes it.
    pub breaker_open: bool,
    /// The two above change only when a request comes. These also clear with time.
    pub failing: usize,
    pub breaker_refuses: bool,
}

impl Upstream {
    /// Returns `previous`, with all it has learnt, if nothing about it changed.
    /// Touches no network and needs no runtime.
    pub fn new(config: &config::Upstream, previous: Option<&Arc<Self>>) -> Result<Arc<Self>, SetupError> {
        let dialer = Dialer::new(config)?;
        let unchanged = |old: &&Arc<Self>| old.config == *config && old.dialer.trusts_as(&dialer);
        if let Some(previous) = previous.filter(unchanged) {
            return Ok(previous.clone());
        }
        Ok(Arc::new(Self {
            config: config.clone(),
            dialer,
            endpoints: EndpointList::new(&config.servers),
            breaker: config.circuit_breaker.clone().map(|it| Arc::new(Breaker::new(&config.name, it))),
            started: AtomicBool::new(false),
        }))
    }

    pub fn config(&self) -> &config::Upstream {
        &self.config
    }

    pub fn status(&self) -> Status {
        let endpoints = self.endpoints.current();
        Status {
            servers: endpoints.len(),
            healthy: endpoints.iter().filter(|endpoint| endpoint.is_healthy()).count(),
            breaker_open: self.breaker.as_ref().is_some_and(|it| it.is_open()),
            failing: endpoints.iter().filter(|endpoint| endpoint.is_failing()).count(),
            breaker_refuses: self.breaker.as_ref().is_some_and(|it| it.refuses()),
        }
    }
}
