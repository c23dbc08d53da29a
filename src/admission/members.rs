//! Who is on a plan or exempt, looked up quickly in lists that may be long.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::config::{KeySet, Members};
use crate::fingerprint::Fingerprint;

pub struct MemberSet {
    networks: Networks,
    keys: Arc<KeySet>,
}

impl MemberSet {
    pub fn new(members: &Members) -> Self {
        Self { networks: Networks::new(&members.ips), keys: members.keys.clone() }
    }

    /// A list names a client by its address, or by the first part of its key.
    pub fn contains(&self, address: Option<IpAddr>, first_part: Option<Fingerprint>) -> bool {
        address.is_some_and(|ip| self.networks.contains(ip))
            || first_part.is_some_and(|key| self.keys.contains(key))
    }
}

/// Disjoint networks, in order.
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub fn new(networks: &[IpNet]) -> Self {
        let mut disjoint = IpNet::aggregate(&networks.to_vec());
        disjoint.sort_unstable_by_key(IpNet::network);
        Self(disjoint)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|network| network.network() <= address);
        self.0[..after].last().is_some_and(|network| network.contains(&address))
    }
}
