//! One worker's view of one configuration.
//!
//! Cloning an `Arc` or a `Bytes` that other workers also clone moves its count between cores. So
//! each worker has its own copy of whatever a request clones.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::admission::{Recorder, Responder, Rulebook, Sinks};
use crate::inspect::Inspector;
use crate::limit::Limiter;
use crate::replica::Snapshot;
use crate::upstream::{Pool, TrailerFilter};

pub struct View {
    pub rulebook: Arc<Rulebook>,
    pub inspector: Inspector,
    pub limiter: Limiter,
    pub recorder: Rc<Recorder>,
    pub responder: Responder,
    /// In the order of the configuration's upstreams.
    pub pools: Vec<Pool>,
    pub trailer_filter: TrailerFilter,
}

impl View {
    /// An upstream that is also in `old_pools` keeps its connections.
    pub fn new(snapshot: &Snapshot, limiter: Limiter, sinks: Rc<Sinks>, old_pools: &[Pool]) -> Rc<Self> {
        let kept: HashMap<_, _> = old_pools.iter().map(|pool| (Arc::as_ptr(pool.upstream()), pool)).collect();
        let pools = snapshot.upstreams.iter().map(|upstream| {
            let kept = kept.get(&Arc::as_ptr(upstream));
            kept.map_or_else(|| Pool::new(upstream.clone()), |&pool| pool.clone())
        });
        let (config, rulebook) = (snapshot.config(), snapshot.rulebook.clone());
        Rc::new(Self {
            rulebook: rulebook.clone(),
            limiter,
            inspector: Inspector::new(rulebook.clone(), snapshot.issuers.clone()),
            recorder: Recorder::new(rulebook.clone(), sinks),
            responder: Responder::new(config.rate_limit_headers, config.limits.len()),
            pools: pools.collect(),
            trailer_filter: Rc::new(move |trailers| rulebook.header_filter.apply_to_trailers(trailers)),
        })
    }
}
