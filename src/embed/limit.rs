//! Asking one limit about one key.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use smallvec::smallvec;
use tokio::time::Instant;

use crate::admission::{self, CompiledLimit, Decision};
use crate::clock::duration;
use crate::config::{Budget, MAX_LOG_COST};
use crate::fingerprint::Fingerprint;
use crate::limit::{Caller, Charges, Claim, Limiter, Outcome};

/// The hash of a client's key, made from any text or bytes. Hashing is a good part of an in-memory
/// check, so keep the `Key` of a client that you ask about often.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(Fingerprint);

impl<T: AsRef<[u8]>> From<T> for Key {
    fn from(key: T) -> Self {
        Self(Fingerprint::of(key))
    }
}

/// One budget for each key. Clones share it.
#[derive(Clone)]
pub struct Limit {
    limiter: Limiter,
    compiled: Arc<CompiledLimit>,
    max_cost: u64,
}

/// A cost that was spent. Under [`Budget::Concurrency`], the slot is held until this is dropped.
#[derive(Debug)]
pub struct Admitted {
    /// What the key has left.
    pub remaining: u64,
    /// Until its whole budget is back.
    pub reset: Duration,
    pub(super) charges: Charges,
}

/// Why nothing was spent.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Denied {
    /// The key has too little left.
    #[error("over the limit; try again in {retry_after:?}")]
    Limited {
        /// When the same cost will fit, if nothing else spends in between.
        retry_after: Duration,
    },
    /// Redis did not answer, and the policy is [`OnStoreFailure::Deny`](super::OnStoreFailure).
    #[error("the store is not answering")]
    StoreUnavailable,
    /// The cost is zero, or more than the limit could ever admit at once.
    #[error("this cost can never be admitted")]
    ImpossibleCost,
}

impl Limit {
    pub(super) fn new(limiter: Limiter, compiled: CompiledLimit) -> Self {
        let rule = &compiled.plans[0].rule;
        let max_cost = rule.capacity().min(match rule.budget() {
            Budget::SlidingLog(_) => MAX_LOG_COST,
            Budget::Concurrency(_) => 1,
            _ => u64::MAX,
        });
        Self { limiter, compiled: Arc::new(compiled), max_cost }
    }

    /// Spends `cost` of `key`'s budget if it fits. This waits only for Redis, and for a turn in
    /// the queue if the policy has a `max_wait`.
    pub async fn check(&self, key: impl Into<Key>, cost: u64) -> Result<Admitted, Denied> {
        if !(1..=self.max_cost).contains(&cost) {
            return Err(Denied::ImpossibleCost);
        }
        let claim = Claim { rule: &self.compiled.plans[0].rule, client: key.into().0, cost };
        let decision = self.limiter.acquire(&[claim]).await;
        let reading = &decision.readings[0];
        match decision.outcome {
            Outcome::Admitted => Ok(Admitted {
                remaining: reading.remaining,
                reset: duration(reading.reset),
                charges: decision.charges,
            }),
            Outcome::Refused => Err(Denied::Limited { retry_after: duration(reading.wait) }),
            Outcome::Unavailable => Err(Denied::StoreUnavailable),
            Outcome::Busy => Err(Denied::Limited { retry_after: Duration::from_secs(1) }),
        }
    }

    /// Waits until `cost` fits, and spends it. It never returns [`Denied::Limited`], and dropping
    /// the future, as a timeout does, spends nothing.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tidegate::embed::{Budget, Rate, Store};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let rate = Rate { permits: 2, window: Duration::from_secs(1) };
    /// let crawl = Store::memory().limit("crawl", Budget::TokenBucket { rate, burst: 1 })?;
    ///
    /// let start = tokio::time::Instant::now();
    /// for _page in 0..5 {
    ///     crawl.wait("example.com", 1).await?;
    /// }
    /// assert_eq!(start.elapsed().as_secs(), 2);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn wait(&self, key: impl Into<Key>, cost: u64) -> Result<Admitted, Denied> {
        let key = key.into();
        loop {
            match self.check(key, cost).await {
                Err(Denied::Limited { retry_after }) => tokio::time::sleep(retry_after).await,
                settled => return settled,
            }
        }
    }

    /// Decides on a request that costs 1.
    pub(super) async fn decide(&self, Key(client): Key) -> Decision<'_> {
        let claims = smallvec![admission::Claim { limit: 0, plan: 0, client, cost: 1, precedence: None }];
        let caller = Caller { address: None, arrived: Instant::now() };
        Decision::ask(&self.limiter, slice::from_ref(&self.compiled), claims, caller).await
    }
}
