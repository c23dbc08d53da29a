//! What a logged request used, for the limits that have a `measure`. Only our own log says.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::config::{Limit, MAX_PERMITS, Measure};
use crate::telemetry::access_log::Amount;

#[derive(Default)]
pub struct LoggedUse<'a> {
    pub by_limit: BTreeMap<Cow<'a, str>, Amount<'a>>,
    /// Both bodies together.
    pub bytes: Option<u64>,
}

impl LoggedUse<'_> {
    /// A limit that is new takes the amount of another with its unit.
    pub fn under(&self, limit: &Limit) -> Option<u64> {
        let mut logged = self.by_limit.get(&*limit.name).into_iter().chain(self.by_limit.values());
        let amount = logged.find(|used| used.unit == limit.measure.unit()).map(|used| used.amount);
        amount
            .or(self.bytes.filter(|_| limit.measure == Measure::Bytes))
            .map(|amount| amount.min(MAX_PERMITS))
    }
}
