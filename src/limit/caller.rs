//! Who asks, for sharing out what requests wait in.

use std::net::IpAddr;

use tokio::time::Instant;

/// Who sent a request, and when. Queues are shared out by address.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub address: Option<IpAddr>,
    pub arrived: Instant,
}

/// An IPv4 address or an IPv6 /64, since one machine can use every address in that. `None` is a
/// program that calls the library.
pub type Source = Option<u64>;

impl Caller {
    pub(super) fn source(self) -> Source {
        self.address.map(|address| match address.to_canonical() {
            // No IPv6 client is in this range, which is for multicast.
            IpAddr::V4(address) => u64::MAX << 32 | u64::from(address.to_bits()),
            IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
        })
    }
}
