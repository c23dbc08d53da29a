//! Getting a request to a server that can answer it, and the answer back.
//!
//! Servers die, move and close idle connections without notice, and none of that should cost a
//! request or deliver one twice. What is known about the servers (addresses, health, the breaker)
//! is shared in an [`Upstream`]. Connections belong to one worker's [`Pool`], so using one takes
//! no lock.

mod breaker;
mod dial;
mod downstream;
mod endpoint;
mod error;
mod framing;
mod http1;
mod http2;
mod lane;
mod link;
mod pool;
mod response;
mod sent_head;
mod tunnel;
mod upkeep;
mod upload;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::config;
use breaker::{Breaker, BreakerState};
use dial::Dialer;
use endpoint::Directory;

pub use downstream::{ClientConnection, Downstream};
pub use error::{Error, SetupError};
pub use pool::Pool;
pub use response::ResponseBody;
pub use tunnel::tunnel;
pub use upload::TrailerScreen;

/// What all workers know about one upstream's servers.
pub struct Upstream {
    config: config::Upstream,
    dialer: Dialer,
    directory: Directory,
    breaker: Option<Arc<Breaker>>,
    started: AtomicBool,
}

pub struct Status {
    /// The addresses that the servers' names resolve to.
    pub servers: usize,
    pub healthy: usize,
    /// From when the breaker opens until a probe closes it.
    pub breaker_open: bool,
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
            directory: Directory::new(&config.servers),
            breaker: config.circuit_breaker.clone().map(|it| Arc::new(Breaker::new(&config.name, it))),
            started: AtomicBool::new(false),
        }))
    }

    pub fn config(&self) -> &config::Upstream {
        &self.config
    }

    pub fn status(&self) -> Status {
        let endpoints = self.directory.endpoints();
        Status {
            servers: endpoints.len(),
            healthy: endpoints.iter().filter(|endpoint| endpoint.is_healthy()).count(),
            breaker_open: self.breaker.as_ref().is_some_and(|it| it.state() != BreakerState::Closed),
        }
    }
}
