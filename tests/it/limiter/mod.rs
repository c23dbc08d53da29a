//! The limiter's behaviour, as one suite that runs in memory and across two replicas on Redis.

mod fairness;
mod memory;
mod suite;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tidegate::clock::{Clock, SECOND};
use tidegate::config::{self, Budget, Policy, Rate};
use tidegate::fingerprint::Fingerprint;
use tidegate::limit::{Claim, Decision, Limiter, Outcome, Rule};

use crate::support::eventually;
use crate::support::redis::Redis;

pub const HOUR: Duration = Duration::from_secs(3600);

/// Replicas that take requests in turn.
pub struct Fleet {
    pub replicas: Vec<Limiter>,
    next: AtomicUsize,
    _redis: Option<Redis>,
}

impl Fleet {
    pub async fn in_memory() -> Self {
        Self::of(vec![Limiter::in_memory(1000, Clock::system())])
    }

    pub async fn on_redis() -> Self {
        let redis = Redis::start();
        let fleet = Self::at(&redis.url()).await;
        Self { _redis: Some(redis), ..fleet }
    }

    /// Two replicas whose clocks are days apart.
    pub async fn at(url: &str) -> Self {
        // A stall on a busy machine must not pass for an outage.
        let config = config::Redis { timeout: Duration::from_secs(10), ..config::Redis::at(url) };
        let clocks = [-3, 40].map(|days| Clock::starting_at(Clock::system().now() + days * 86_400 * SECOND));
        let fleet = Self::of(clocks.map(|clock| Limiter::with_redis(&config, 10_000, clock).unwrap()).into());
        eventually("Redis is up", async || {
            fleet.replicas.iter().all(|replica| replica.store_up() == Some(true))
        })
        .await;
        fleet
    }

    pub fn of(replicas: Vec<Limiter>) -> Self {
        Self { replicas, next: AtomicUsize::new(0), _redis: None }
    }

    pub async fn acquire(&self, claims: &[Claim<'_>]) -> Decision {
        self.replicas[self.next.fetch_add(1, Relaxed) % self.replicas.len()].acquire(claims).await
    }

    /// How many of `count` requests, sent all at once, are admitted.
    pub async fn admits(&self, count: usize, claims: &[Claim<'_>]) -> usize {
        let decisions = futures_util::future::join_all((0..count).map(|_| self.acquire(claims))).await;
        decisions.iter().filter(|decision| decision.outcome == Outcome::Admitted).count()
    }
}

pub fn hourly(permits: u64) -> Rate {
    Rate { permits, window: HOUR }
}

pub fn rule(name: &str, budget: Budget) -> Arc<Rule> {
    Rule::new(name, &budget, Policy::default())
}

pub fn claim<'a>(rule: &'a Arc<Rule>, client: &str) -> Claim<'a> {
    Claim { rule, client: Fingerprint::of(client), cost: 1 }
}
