//! Reads clients' states for an operator: those of some clients, or of all that a rule has.
//!
//! A replica takes a busy client's permits in blocks, and returns the rest within a second. A bill must not
//! include that rest, so a state that has such a block out is read again once it has had time to return.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::algorithm::LEASE_LIFE;
use super::limiter::Limiter;
use super::redis::{KeyScan, ListError, Redis, StoreError};
use super::rule::{Rule, Shape};
use super::standing::ClientState;
use super::table::Cursor;
use crate::clock::duration;
use crate::fingerprint::Fingerprint;

/// How long after its end a lease has been returned.
const RETURN_TIME: Duration = Duration::from_millis(250);
const BATCH: usize = 400;

/// Every client that has a state under one rule, a batch at a time. One may come twice.
pub struct Census<'a> {
    limiter: &'a Limiter,
    rule: &'a Arc<Rule>,
    walk: Walk<'a>,
    /// Found, and to be read next.
    ahead: Vec<Fingerprint>,
    /// To be read again at the end. `None` once that has begun.
    leased: Option<Vec<Fingerprint>>,
}

enum Walk<'a> {
    Memory(Cursor),
    Redis(&'a Redis, KeyScan),
}

impl Limiter {
    /// The state of each of `clients`, in order. It charges nothing.
    pub async fn states(
        &self,
        rule: &Arc<Rule>,
        clients: &[Fingerprint],
    ) -> Result<Vec<ClientState>, StoreError> {
        let states = self.states_now(rule, clients).await?;
        if !states.iter().any(|state| state.may_be_leased(rule)) {
            return Ok(states);
        }
        leases_return().await;
        self.states_now(rule, clients).await
    }

    pub fn census<'a>(&'a self, rule: &'a Arc<Rule>) -> Result<Census<'a>, StoreError> {
        let walk = match self.redis_for(rule) {
            Some(redis) => Walk::Redis(redis, redis.start_scan()?),
            None => Walk::Memory(Cursor::default()),
        };
        Ok(Census { limiter: self, rule, walk, ahead: Vec::new(), leased: Some(Vec::new()) })
    }

    async fn states_now(
        &self,
        rule: &Arc<Rule>,
        clients: &[Fingerprint],
    ) -> Result<Vec<ClientState>, StoreError> {
        let Some(redis) = self.redis_for(rule) else {
            let (date, memory) = (self.date(), &self.places.memory);
            let copy = |&client| {
                let (state, now) = memory.copy_of(rule, client);
                ClientState { client, state, now, date }
            };
            return Ok(clients.iter().map(copy).collect());
        };
        let (observed, date) = (redis.states(rule, clients).await?, self.date());
        let states = clients.iter().zip(observed).map(|(&client, observed)| {
            // If Redis's clock has stepped back, only a calendar goes back with it.
            let earliest = if rule.shape == Shape::Calendar { 0 } else { observed.written_at };
            ClientState { client, state: observed.state, now: observed.now.max(earliest), date }
        });
        Ok(states.collect())
    }

    fn redis_for(&self, rule: &Rule) -> Option<&Redis> {
        self.redis.as_deref().filter(|_| rule.is_shared())
    }
}

impl Census<'_> {
    /// `None` at the end. A batch may be empty.
    pub async fn next(&mut self) -> Result<Option<Vec<ClientState>>, ListError> {
        let (limiter, rule) = (self.limiter, self.rule);
        let Some(leased) = &mut self.leased else {
            let clients = self.ahead.split_off(self.ahead.len().saturating_sub(BATCH));
            let states = limiter.states_now(rule, &clients).await?;
            return Ok(Some(states).filter(|states| !states.is_empty()));
        };
        // The next clients are found while these are read, which halves the trips.
        let (states, more) =
            tokio::join!(limiter.states_now(rule, &self.ahead), self.walk.next(limiter, rule));
        let mut states = states?;
        leased.extend(states.extract_if(.., |state| state.may_be_leased(rule)).map(|state| state.client));
        match more? {
            Some(more) => self.ahead = more,
            None => {
                self.ahead = self.leased.take().unwrap_or_default();
                if !self.ahead.is_empty() {
                    leases_return().await;
                }
            }
        }
        Ok(Some(states))
    }
}

impl Walk<'_> {
    async fn next(&mut self, limiter: &Limiter, rule: &Rule) -> Result<Option<Vec<Fingerprint>>, ListError> {
        match self {
            Self::Redis(redis, scan) => redis.scan(scan, rule).await,
            Self::Memory(cursor) => {
                // This thread also accepts connections.
                tokio::task::yield_now().await;
                Ok(limiter.places.memory.clients(rule, cursor, BATCH))
            }
        }
    }
}

async fn leases_return() {
    sleep(duration(LEASE_LIFE) + RETURN_TIME).await;
}
