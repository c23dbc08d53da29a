//! Who is on a plan or exempt, looked up quickly in lists that may be long.

use std::net::IpAddr;
use std::sync::Arc;

use crate::config::{KeySet, Members, Networks};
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
