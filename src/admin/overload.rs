//! What a replica's concurrency limits allow and shed, for the dashboard.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::replica::Replica;

const MAX_LIMITS: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Overload {
    /// Requests in this replica's queues now.
    waiting: u64,
    /// Those that are adaptive, or have shed a request.
    limits: Vec<SlotLimit>,
}

#[derive(Serialize, Deserialize)]
struct SlotLimit {
    name: String,
    /// Its number now, if it is adaptive.
    adaptive: Option<u64>,
    /// By reason, since the replica started.
    shed: BTreeMap<String, u64>,
}

impl Overload {
    pub fn of(replica: &Replica) -> Self {
        let (snapshot, counts) = (replica.snapshot(), replica.metrics.limits());
        let shed: HashMap<_, _> = counts.iter().map(|row| (&*row.limit, row.shed)).collect();
        let limits = snapshot.rulebook.limits().iter().map(|limit| {
            let reasons = shed.get(&*limit.config.name).into_iter().flatten().filter(|(_, count)| *count > 0);
            SlotLimit {
                name: limit.config.name.clone(),
                adaptive: replica.limiter.adaptive_concurrency(&limit.plans[0].rule),
                shed: reasons.map(|&(reason, count)| (reason.into(), count)).collect(),
            }
        });
        let notable = limits.filter(|limit| limit.adaptive.is_some() || !limit.shed.is_empty());
        Self { waiting: replica.limiter.waiting(), limits: notable.take(MAX_LIMITS).collect() }
    }
}
