//! Where limits keep their counts.

use super::limit::Limit;
use super::measured::MeasuredLimit;
use crate::admission::CompiledLimit;
use crate::clock::Clock;
use crate::config::{
    Budget, Charging, DEFAULT_MAX_LOCAL_KEYS, InvalidRedis, MAX_SPAN, Policy, Redis, Span, check_name,
};
use crate::limit::{Limiter, SetupError};

/// This process's memory, or a Redis. Clones share their counts and connections.
#[derive(Clone)]
pub struct Store(Limiter);

/// Why a [`Store`] on Redis did not open. Trying again will not help. The text never holds the password.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OpenError {
    /// A configuration file would be refused for these settings. No connection was tried.
    #[error(transparent)]
    Invalid(#[from] InvalidRedis),
    /// The settings are well formed, but do not work.
    #[error(transparent)]
    Setup(#[from] SetupError),
}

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
    pub async fn redis(url: &str) -> Result<Self, OpenError> {
        Self::redis_with(&Redis::at(url)).await
    }

    /// The same, with a prefix, timeout or certificate authority of your own.
    pub async fn redis_with(redis: &Redis) -> Result<Self, OpenError> {
        redis.check()?;
        let limiter = Limiter::with_redis(redis, DEFAULT_MAX_LOCAL_KEYS, Clock::system())?;
        limiter.ready().await?;
        Ok(Self(limiter))
    }

    /// A limit that gives each key `budget`.
    pub fn limit(&self, name: &str, budget: Budget) -> Result<Limit, InvalidLimit> {
        self.limit_with(name, budget, Policy::default())
    }

    /// The same with a queue, a ban or another answer to a failing Redis. As in a configuration
    /// file, an option that would have no effect is an error.
    pub fn limit_with(&self, name: &str, budget: Budget, policy: Policy) -> Result<Limit, InvalidLimit> {
        self.limit_charging(name, budget, policy, Charging::UpFront)
    }

    /// A limit that gives each key `budget`, for costs that are reserved first and settled later.
    pub fn measured_limit(&self, name: &str, budget: Budget) -> Result<MeasuredLimit, InvalidLimit> {
        self.measured_limit_with(name, budget, Policy::default())
    }

    /// The same with a [`Policy`], as in [`limit_with`](Self::limit_with).
    pub fn measured_limit_with(
        &self,
        name: &str,
        budget: Budget,
        policy: Policy,
    ) -> Result<MeasuredLimit, InvalidLimit> {
        budget.check_measurable().map_err(|why| InvalidLimit(format!("a measured limit {why}")))?;
        self.limit_charging(name, budget, policy, Charging::Reserved).map(MeasuredLimit)
    }

    fn limit_charging(
        &self,
        name: &str,
        budget: Budget,
        policy: Policy,
        charging: Charging,
    ) -> Result<Limit, InvalidLimit> {
        check_name(name).map_err(InvalidLimit)?;
        budget.check_bounds().map_err(|why| InvalidLimit(why.to_string()))?;
        check_policy(&policy, &budget).map_err(InvalidLimit)?;
        Ok(Limit::new(self.0.clone(), CompiledLimit::standalone(name, budget, Policy { charging, ..policy })))
    }

    /// Returns permits held in advance to Redis. Without it they are lost until their window ends.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}

fn check_policy(policy: &Policy, budget: &Budget) -> Result<(), String> {
    if policy.max_wait.max(policy.ban) > MAX_SPAN {
        return Err(format!("a wait or a ban is at most {}", Span(MAX_SPAN)));
    }
    if policy.adaptive_min.is_some() {
        return Err("`adaptive_min` is for the proxy, which times an upstream's responses".into());
    }
    if policy.refundable {
        return Err("`refundable` is for the proxy; the library cannot settle such a charge".into());
    }
    if policy.charging != Charging::default() {
        return Err("`charging` is for the proxy; use `measured_limit`".into());
    }
    match policy.ineffective_options(budget).iter().find(|option| option.is_set) {
        Some(option) => Err(format!("`{}` has no effect {}", option.key, option.because)),
        None => Ok(()),
    }
}
