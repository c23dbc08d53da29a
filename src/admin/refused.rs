//! Whom the fleet refuses most: in all, under one limit or on one route.
//!
//! A replica cannot know which of those will be asked for. So it reports the top of each pair of a limit
//! and a route, and the replica that is asked adds up the pairs that it needs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::replica::Replica;

const MAX_SHOWN: usize = 20;
const MAX_REPORTED: usize = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct RefusedClient {
    pub limit: String,
    pub fingerprint: String,
    /// Only an address, or the key of a limit with `reveal_keys`.
    key: Option<String>,
    plan: Option<String>,
    shadow: bool,
    refusals: u64,
}

/// A client's refusals on one route.
#[derive(Serialize, Deserialize)]
pub struct Refusals {
    /// An older replica's report lacks this.
    #[serde(default)]
    pub route: String,
    #[serde(flatten)]
    pub who: RefusedClient,
}

/// Each pair's first client, then each pair's second, and so on for as long as there is room.
pub fn own(replica: &Replica) -> Vec<Refusals> {
    let pairs = replica.most_refused.top(MAX_SHOWN).into_iter();
    let mut ranked = Vec::from_iter(pairs.flat_map(|top| top.into_iter().enumerate()));
    ranked.sort_by_key(|(rank, who)| (*rank, Reverse(who.refusals)));
    let reported = ranked.into_iter().take(MAX_REPORTED).map(|(_, who)| Refusals {
        route: who.route.to_string(),
        who: RefusedClient {
            limit: who.limit.to_string(),
            fingerprint: who.client.to_string(),
            key: who.key,
            plan: who.plan,
            shadow: who.shadow,
            refusals: who.refusals,
        },
    });
    reported.collect()
}

pub fn most<'a>(reported: impl Iterator<Item = &'a Refusals>) -> Vec<RefusedClient> {
    let mut merged = BTreeMap::<_, RefusedClient>::new();
    for Refusals { who, .. } in reported {
        merged
            .entry((&who.limit, &who.fingerprint))
            .and_modify(|known| known.refusals = known.refusals.saturating_add(who.refusals))
            .or_insert_with(|| who.clone());
    }
    let mut top: Vec<_> = merged.into_values().collect();
    top.sort_by_key(|who| Reverse(who.refusals));
    top.truncate(MAX_SHOWN);
    top
}
