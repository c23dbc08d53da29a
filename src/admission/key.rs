//! A client's key: one value for each of the attributes that its limit names.

use smallvec::SmallVec;

use super::attributes::Value;
use crate::fingerprint::{Fingerprint, KeyHasher};

/// Marks an address that stands in for a missing part, wherever a key is shown or written.
pub const STAND_IN: &str = "ip:";

pub type Key<'a> = SmallVec<[Part<'a>; 2]>;

pub enum Part<'a> {
    Sent(Value<'a>),
    /// The client's address, in place of a value that it left out.
    StandIn(Value<'a>),
}

pub fn fingerprint(key: &[Part]) -> Fingerprint {
    let mut hasher = KeyHasher::default();
    for part in key {
        match part {
            Part::Sent(value) => hasher.part(value),
            Part::StandIn(address) => hasher.stand_in(address),
        }
    }
    hasher.finish()
}
