//! What a worker needs of one configuration in order to forward.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::replica::Snapshot;
use crate::upstream::{Pool, TrailerFilter};
use crate::view::WayIn;

pub type View = crate::view::View<Forwarding>;

pub struct Forwarding {
    /// In the order of the configuration's upstreams.
    pub pools: Vec<Pool>,
    pub trailer_filter: TrailerFilter,
}

impl WayIn for Forwarding {
    /// An upstream that a reload has not changed keeps its connections.
    fn new(snapshot: &Snapshot, before_reload: Option<&Self>) -> Self {
        let old_pools = before_reload.iter().flat_map(|old| &old.pools);
        let kept: HashMap<_, _> = old_pools.map(|pool| (Arc::as_ptr(pool.upstream()), pool)).collect();
        let pools = snapshot.upstreams.iter().map(|upstream| {
            let kept = kept.get(&Arc::as_ptr(upstream));
            kept.map_or_else(|| Pool::new(upstream.clone()), |&pool| pool.clone())
        });
        let rulebook = snapshot.rulebook.clone();
        let trailer_filter =
            Rc::new(move |trailers: &mut _| rulebook.header_filter.apply_to_trailers(trailers));
        Self { pools: pools.collect(), trailer_filter }
    }
}
