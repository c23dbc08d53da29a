//! Where limits keep their counts.

use std::time::Duration;

use super::{Budget, Limit, Policy, Redis, SetupError};
use crate::clock::Clock;
use crate::config::{DEFAULT_MAX_LOCAL_KEYS, MAX_LOG_PERMITS, MAX_PERMITS, MAX_SPAN};
use crate::limit::{Limiter, Rule};

/// This process's memory, or a Redis. Clones share their counts and connections.
#[derive(Clone)]
pub struct Store(Limiter);

/// A limit that cannot be counted as it was described.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("invalid limit: {0}")]
pub struct InvalidLimit(&'static str);

impl Store {
    /// Counts in this process, for at most a million keys at once.
    pub fn memory() -> Self {
        Self(Limiter::in_memory(DEFAULT_MAX_LOCAL_KEYS, Clock::system()))
    }

    /// Counts in the Redis at `url`. A wrong URL or password is an error. A Redis that is down is
    /// not: each limit follows its [`Policy::on_store_failure`] until it is back.
    pub async fn redis(url: &str) -> Result<Self, SetupError> {
        Self::redis_with(&Redis::at(url)).await
    }

    /// The same, with a prefix, timeout or certificate authority of your own.
    pub async fn redis_with(redis: &Redis) -> Result<Self, SetupError> {
        let limiter = Limiter::with_redis(redis, DEFAULT_MAX_LOCAL_KEYS, Clock::system())?;
        limiter.ready().await?;
        Ok(Self(limiter))
    }

    /// A limit that gives each key `budget`.
    pub fn limit(&self, name: &str, budget: Budget) -> Result<Limit, InvalidLimit> {
        self.limit_with(name, budget, Policy::default())
    }

    /// The same with a queue, a ban or another answer to a failing Redis.
    pub fn limit_with(&self, name: &str, budget: Budget, policy: Policy) -> Result<Limit, InvalidLimit> {
        let fits_a_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        require(
            !name.is_empty() && name.chars().all(fits_a_name),
            "a name is made of letters, digits, `-`, `_` and `.`",
        )?;
        require(policy.max_wait.max(policy.ban) <= MAX_SPAN, "a wait or a ban is at most ten years")?;
        validate(&budget)?;
        Ok(Limit::new(self.0.clone(), name, Rule::new(name, &budget, policy)))
    }

    /// Returns permits held in advance to Redis. Without it they are lost until their window ends.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}

/// The bounds within which the stores count exactly.
fn validate(budget: &Budget) -> Result<(), InvalidLimit> {
    require(budget.capacity() <= MAX_PERMITS, "a budget is at most 10^12")?;
    let (rate, warmup) = match *budget {
        Budget::Calendar { .. } | Budget::Concurrency(_) => return Ok(()),
        Budget::LeakyBucket { rate, warmup, .. } => (rate, warmup),
        Budget::SlidingLog(rate) => {
            require(rate.permits <= MAX_LOG_PERMITS, "a sliding log is at most 10^8")?;
            (rate, Duration::ZERO)
        }
        Budget::SlidingWindow(rate) | Budget::FixedWindow(rate) | Budget::TokenBucket { rate, .. } => {
            (rate, Duration::ZERO)
        }
    };
    require(rate.permits <= MAX_PERMITS, "a rate is at most 10^12")?;
    require(
        !rate.window.is_zero() && rate.window.subsec_nanos().is_multiple_of(1_000_000),
        "a window is a whole number of milliseconds, at least one",
    )?;
    let refill = rate.window.as_secs_f64() * budget.capacity() as f64 / rate.permits.max(1) as f64;
    require(
        rate.window.max(warmup) <= MAX_SPAN && refill <= MAX_SPAN.as_secs_f64(),
        "a window, a warm-up or a bucket's refill is at most ten years",
    )
}

fn require(holds: bool, rule: &'static str) -> Result<(), InvalidLimit> {
    holds.then_some(()).ok_or(InvalidLimit(rule))
}
