//! Where limits keep their counts.

use super::{Budget, Limit, Policy, Redis, SetupError};
use crate::clock::Clock;
use crate::config::{DEFAULT_MAX_LOCAL_KEYS, MAX_SPAN, Span};
use crate::limit::{Limiter, Rule};

/// This process's memory, or a Redis. Clones share their counts and connections.
#[derive(Clone)]
pub struct Store(Limiter);

/// A limit that cannot be counted as it was described.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("invalid limit: {0}")]
pub struct InvalidLimit(String);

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
        if name.is_empty() || !name.chars().all(fits_a_name) {
            return Err(InvalidLimit("a name is made of letters, digits, `-`, `_` and `.`".into()));
        }
        if policy.max_wait.max(policy.ban) > MAX_SPAN {
            return Err(InvalidLimit(format!("a wait or a ban is at most {}", Span(MAX_SPAN))));
        }
        budget.check_bounds().map_err(|why| InvalidLimit(why.to_string()))?;
        Ok(Limit::new(self.0.clone(), name, Rule::new(name, &budget, policy)))
    }

    /// Returns permits held in advance to Redis. Without it they are lost until their window ends.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}
