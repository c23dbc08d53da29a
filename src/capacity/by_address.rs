//! Counting how many of something each client address holds, across all workers.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::IpAddr;

use ipnet::IpNet;
use parking_lot::Mutex;

use crate::config::Clients;

/// HTTP/2 streams in flight. They cost a client almost nothing, and us a task and perhaps an
/// upstream connection each.
pub const STREAMS_PER_ADDRESS: usize = 2048;

/// What to count `address` as. A trusted proxy speaks for many, and is not counted.
pub fn chargeable(clients: &Clients, address: IpAddr) -> Option<IpNet> {
    (!clients.trusts(address)).then(|| clients.network_of(address))
}

pub struct ByAddress(Mutex<BTreeMap<IpNet, usize>>);

/// Counts as one until it is dropped.
pub struct Held {
    counts: &'static ByAddress,
    address: IpNet,
}

impl ByAddress {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// One more for `address`, unless it holds `most` already.
    pub fn take(&'static self, address: IpNet, most: usize) -> Option<Held> {
        let mut counts = self.0.lock();
        if counts.get(&address).copied().unwrap_or(0) >= most {
            return None;
        }
        *counts.entry(address).or_default() += 1;
        Some(Held { counts: self, address })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.counts.0.lock().entry(self.address) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
