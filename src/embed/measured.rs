//! A limit on work whose cost is known only afterwards.

use std::time::Duration;

use super::limit::{Admitted, Denied, Key, Limit};

/// One budget for each key, which is reserved first and settled later. Clones share it.
///
/// ```
/// use std::time::Duration;
/// use tidegate::embed::{Budget, Rate, Store};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let rate = Rate { permits: 1000, window: Duration::from_secs(3600) };
/// let tokens = Store::memory().measured_limit("tokens", Budget::SlidingWindow(rate))?;
///
/// let reservation = tokens.reserve("alice", 800).await?;
/// assert!(tokens.reserve("alice", 800).await.is_err());
/// reservation.settle(50);
/// assert_eq!(tokens.reserve("alice", 800).await?.remaining(), 150);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct MeasuredLimit(pub(super) Limit);

/// An amount that is set aside. Dropping it settles it at that amount.
#[derive(Debug)]
#[must_use = "a reservation that is dropped is spent in full"]
pub struct Reservation(Admitted);

impl MeasuredLimit {
    /// Sets `amount` of `key`'s budget aside if it fits. Dropping the future reserves nothing.
    pub async fn reserve(&self, key: impl Into<Key>, amount: u64) -> Result<Reservation, Denied> {
        self.0.check(key, amount).await.map(Reservation)
    }

    /// Waits until `amount` fits, and sets it aside. It never returns [`Denied::Limited`].
    pub async fn wait(&self, key: impl Into<Key>, amount: u64) -> Result<Reservation, Denied> {
        self.0.wait(key, amount).await.map(Reservation)
    }
}

impl Reservation {
    /// What the key had left beside this reservation.
    pub fn remaining(&self) -> u64 {
        self.0.remaining
    }

    /// Until its whole budget is back, if nothing is returned.
    pub fn reset(&self) -> Duration {
        self.0.reset
    }

    /// What was not `used` comes back, and what was used beyond is a debt that later calls wait out.
    pub fn settle(mut self, used: u64) {
        self.0.charges.settle(|_, _| Some(used));
    }
}
