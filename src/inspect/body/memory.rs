//! The memory that all inspected bodies share.
//!
//! A body is charged as it arrives, so to announce a large one takes nothing. An address may hold
//! only as much as it leaves for the others, and a part is kept for addresses that hold little. So a
//! login form finds room however many large bodies are stuck half-way.

use std::collections::BTreeMap;

use ipnet::IpNet;
use parking_lot::Mutex;

const LEAST_TOTAL: usize = 256 << 20;
/// The total grows with `max_inspected_body`, so that this many of the largest bodies fit.
const LARGEST_BODIES: usize = 8;
/// An address that holds no more than this may use the last quarter.
const LITTLE: usize = 64 << 10;

pub struct Memory(Mutex<Ledger>);

struct Ledger {
    used: usize,
    by_address: BTreeMap<IpNet, usize>,
}

/// One body's part, which is given back when it is dropped.
pub struct Share {
    memory: &'static Memory,
    address: IpNet,
    total: usize,
    bytes: usize,
}

impl Memory {
    pub const fn new() -> Self {
        Self(Mutex::new(Ledger { used: 0, by_address: BTreeMap::new() }))
    }

    /// An empty share, for a body that may grow to `largest`.
    pub fn share(&'static self, address: IpNet, largest: usize) -> Share {
        Share {
            memory: self,
            address,
            total: LEAST_TOTAL.max(largest.saturating_mul(LARGEST_BODIES)),
            bytes: 0,
        }
    }
}

impl Share {
    /// Whether there was room to grow to `bytes`.
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        let (mut ledger, more) = (self.memory.0.lock(), bytes - self.bytes);
        let (used, held) = (ledger.used + more, ledger.by_address.get(&self.address).unwrap_or(&0) + more);
        let fits = if held <= LITTLE { used <= self.total } else { used + held <= self.total / 4 * 3 };
        if fits {
            (ledger.used, self.bytes) = (used, bytes);
            ledger.by_address.insert(self.address, held);
        }
        fits
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut ledger = self.memory.0.lock();
        ledger.used -= self.bytes;
        if let Some(held) = ledger.by_address.remove(&self.address).filter(|&held| held > self.bytes) {
            ledger.by_address.insert(self.address, held - self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use super::*;

    /// As many bodies of `bytes` as one address can hold.
    fn fill(memory: &'static Memory, host: u32, bytes: usize) -> Vec<Share> {
        let take = || {
            let mut share = memory.share(IpAddr::from(Ipv4Addr::from(host)).into(), 1 << 20);
            share.grow_to(bytes).then_some(share)
        };
        std::iter::from_fn(take).collect()
    }

    #[test]
    fn large_bodies_leave_room_for_other_addresses_and_for_small_bodies() {
        static MEMORY: Memory = Memory::new();
        let greedy = Vec::from_iter((0..100).map(|host| fill(&MEMORY, host, 1 << 20)));
        assert_eq!([greedy[0].len(), greedy[1].len(), greedy[99].len()], [96, 48, 0]);
        let small = Vec::from_iter((100..2000).map(|host| fill(&MEMORY, host, LITTLE)));
        assert!(small[..1000].iter().all(|held| !held.is_empty()));
        assert_eq!(MEMORY.0.lock().used, LEAST_TOTAL);

        drop((greedy, small));
        let ledger = MEMORY.0.lock();
        assert_eq!((ledger.used, ledger.by_address.len()), (0, 0));
    }
}
