//! A set of networks, looked up quickly however long it is.

use std::net::IpAddr;

use ipnet::IpNet;

/// Disjoint networks, in order.
#[derive(Clone, Debug)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub fn new(networks: &[IpNet]) -> Self {
        let mut disjoint = IpNet::aggregate(&networks.to_vec());
        disjoint.sort_unstable_by_key(IpNet::network);
        Self(disjoint)
    }

    pub fn all(&self) -> &[IpNet] {
        &self.0
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.covers(address.into())
    }

    /// Whether every address of `network` is in the set.
    pub fn covers(&self, network: IpNet) -> bool {
        let after = self.0.partition_point(|known| known.network() <= network.network());
        self.0[..after].last().is_some_and(|known| known.contains(&network))
    }
}
