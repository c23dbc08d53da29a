//! Paces the signature checks of an address whose tokens keep failing.
//!
//! A forged token costs its sender nothing, and us up to a millisecond. To call the next ones bad
//! unseen would let a real user shed its name, so they wait their turn instead. A check that
//! succeeds is given back, so an address with many real users never waits.

use std::collections::HashMap;
use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

/// One failure in this long, on each worker.
const SPACING: Duration = Duration::from_millis(10);
/// How far ahead of that pace an address may be with no wait.
const BURST: Duration = Duration::from_secs(1);
pub const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pace {
    /// When each address will have paid for its failures.
    paid_at: HashMap<IpNet, Instant>,
    /// How many were left when those that had paid were last forgotten.
    survivors: usize,
}

impl Pace {
    /// Books one check. Returns how long to wait for it, or `None` if that is too long.
    pub fn book(&mut self, address: IpNet, now: Instant) -> Option<Duration> {
        if self.paid_at.len() > 2 * self.survivors + 1024 {
            self.paid_at.retain(|_, paid_at| *paid_at > now);
            self.survivors = self.paid_at.len();
        }
        let paid_at = self.paid_at.entry(address).or_insert(now);
        let wait = paid_at.duration_since(now).saturating_sub(BURST);
        (wait <= LONGEST_WAIT).then(|| {
            *paid_at = now.max(*paid_at) + SPACING;
            wait
        })
    }

    pub fn give_back(&mut self, address: IpNet, checks: u32) {
        self.paid_at.entry(address).and_modify(|paid_at| *paid_at -= SPACING * checks);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_keeps_failing_waits_and_then_is_refused() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        let [forger, office] = ["192.0.2.1/32", "192.0.2.2/32"].map(|address| address.parse().unwrap());
        let waits = Vec::from_iter((0..300).map(|_| pace.book(forger, now)));
        assert_eq!(
            [waits[100], waits[101], waits[200], waits[201]],
            [Some(Duration::ZERO), Some(SPACING), Some(LONGEST_WAIT), None]
        );
        for _ in 0..1000 {
            assert_eq!(pace.book(office, now), Some(Duration::ZERO));
            pace.give_back(office, 1);
        }
        assert_eq!(pace.book(forger, now + BURST + LONGEST_WAIT), Some(Duration::ZERO));
    }
}
