//! The issuers of one configuration, each with its keys.

use std::sync::Arc;

use super::key_ring::KeyRing;
use crate::config::Issuer;

pub struct Issuers(pub(super) Vec<(Issuer, Arc<KeyRing>)>);

impl Issuers {
    /// An issuer whose keys come from where they did in `previous` keeps them, so that a reload
    /// during its outage loses nothing.
    pub fn new(issuers: &[Issuer], previous: Option<&Self>) -> anyhow::Result<Arc<Self>> {
        let mut all: Vec<(Issuer, Arc<KeyRing>)> = Vec::new();
        for issuer in issuers {
            let mut known = all.iter().chain(previous.into_iter().flat_map(|previous| &previous.0));
            let ring = match known.find(|(_, ring)| ring.source == issuer.keys) {
                Some((_, ring)) => ring.clone(),
                None => KeyRing::new(&issuer.keys).map_err(anyhow::Error::msg)?,
            };
            all.push((issuer.clone(), ring));
        }
        Ok(Arc::new(Self(all)))
    }

    /// Grows whenever a key changes.
    pub(super) fn version(&self) -> u64 {
        self.0.iter().map(|(_, ring)| ring.changes()).sum()
    }
}
