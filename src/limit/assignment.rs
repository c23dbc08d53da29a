//! An operator's choice of plan for one client.

use crate::clock::Micros;
use crate::fingerprint::Fingerprint;

/// Its times are on the fleet's clock, [`Limiter::date`](super::Limiter::date).
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub limit: Box<str>,
    pub client: Fingerprint,
    /// `None` once it has been cleared or has ended.
    pub plan: Option<Box<str>>,
    /// The client's key, if that is an address.
    pub address: Option<Box<str>>,
    pub ends: Option<Micros>,
    /// Of two for one client, the later holds. It is 0 until the assignment is stored.
    pub written: Micros,
}
