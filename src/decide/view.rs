//! One worker's view of one configuration, for deciding.

use std::cell::OnceCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use crate::admission::{HeaderFilter, Recorder, Responder, Rulebook, Sinks};
use crate::inspect::Inspector;
use crate::limit::Limiter;
use crate::replica::Snapshot;

pub const UNTRUSTED: &str = "only this machine and trusted_proxies may ask";

pub struct View {
    pub rulebook: Arc<Rulebook>,
    pub inspector: Inspector,
    pub limiter: Limiter,
    pub recorder: Rc<Recorder>,
    pub responder: Responder,
    pub header_filter: HeaderFilter,
    /// Each limit's name, made on first use, in a form that an answer can hold without a copy.
    names: Vec<OnceCell<Bytes>>,
}

impl View {
    pub fn new(snapshot: &Snapshot, limiter: Limiter, sinks: Rc<Sinks>) -> Rc<Self> {
        let (config, rulebook) = (snapshot.config(), snapshot.rulebook.clone());
        Rc::new(Self {
            inspector: Inspector::new(rulebook.clone(), snapshot.issuers.clone()),
            recorder: Recorder::new(rulebook.clone(), sinks),
            responder: Responder::new(config.rate_limit_headers, config.limits.len()),
            header_filter: HeaderFilter::for_questions(config),
            names: vec![OnceCell::new(); config.limits.len()],
            rulebook,
            limiter,
        })
    }

    pub fn renew(&self, snapshot: &Snapshot) -> Rc<Self> {
        Self::new(snapshot, self.limiter.clone(), self.recorder.sinks.clone())
    }

    /// Whoever may ask can name any client, and so spend any budget.
    pub fn may_ask(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.rulebook.config().clients.trusts(address)
    }

    pub fn limit_name(&self, limit: usize) -> Bytes {
        self.names[limit].get_or_init(|| self.rulebook.limits()[limit].config.name.clone().into()).clone()
    }
}
