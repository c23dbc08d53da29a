//! What one request has used of one limit.

use std::cell::Cell;
use std::sync::Arc;

use crate::telemetry::Count;

/// Dropping it adds the amount to the limit's metric.
pub struct Used {
    /// An index into the configuration's limits.
    pub limit: usize,
    pub amount: Cell<u64>,
    pub meter: Arc<Count>,
}

impl Drop for Used {
    fn drop(&mut self) {
        self.meter.add(self.amount.get());
    }
}
