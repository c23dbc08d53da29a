//! What the fleet's store must do: run a batch of steps atomically, and say what it saw.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use smallvec::{SmallVec, smallvec};
use tokio::time::{Instant, timeout_at};

use crate::clock::Micros;
use crate::fingerprint::Fingerprint;
use crate::limit::algorithm::{Ask, Purpose, Receipt, State};
use crate::limit::rule::{Claim, Rule};

pub trait Store: Send + Sync {
    /// Only keys in one lane can be in one batch.
    fn lanes(&self) -> usize;

    fn lane_of(&self, client: Fingerprint) -> usize;

    fn is_up(&self, lane: usize) -> bool;

    /// How many times the store has come back without its data.
    fn data_losses(&self) -> u64;

    fn timeout(&self) -> Duration;

    /// How many replicas were last seen, this one included.
    fn replicas(&self) -> u64;

    /// Runs `ops` in order and at most once. Returns what each of their targets saw.
    fn run<'a>(
        &'a self,
        lane: usize,
        ops: &'a [Op],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Vec<Seen>, Failure>>;
}

#[derive(Clone, Debug)]
pub struct Op {
    pub action: Action,
    /// Only a take has more than one.
    pub targets: SmallVec<[Target; 1]>,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Judges every target and, if `charge` is set and none refuses, charges their amounts.
    Take {
        purpose: Purpose,
        charge: bool,
    },
    /// Ends a hold and gives the amount back.
    Settle(Receipt),
    /// Charges the amount without asking, for this long.
    Backfill(Micros),
    /// The same, but only as far as is needed to bring what is used up to `used`.
    Restore {
        lasts: Micros,
        used: u64,
    },
    /// Bans for this long. Zero lifts a ban.
    Ban(Micros),
    Reset,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub rule: Arc<Rule>,
    pub client: Fingerprint,
    pub amount: u64,
    pub ticket: Ticket,
}

/// Names a charge in a sorted set. It is unique in the fleet, and exact as a double.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

/// A target's state before a take, or after any other action.
#[derive(Clone, Debug)]
pub struct Seen {
    pub state: State,
    /// The time of the step, on the state's clock.
    pub now: Micros,
    /// Whether the take that it was part of went through.
    pub taken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    NotRun,
    /// It may have run, so it is never sent again.
    InDoubt,
    /// It did not run, because a slot is moving and the keys may be on two servers.
    KeysApart,
}

impl Op {
    pub fn one(action: Action, claim: Claim<'_>, ticket: Ticket) -> Self {
        Self { action, targets: smallvec![Target::new(claim, ticket)] }
    }

    pub fn ask<'a>(&self, target: &'a Target) -> Ask<'a> {
        let purpose = match self.action {
            Action::Take { purpose, .. } => purpose,
            _ => Purpose::Look,
        };
        Ask { rule: &target.rule, cost: target.amount, purpose }
    }
}

impl Target {
    pub fn new(claim: Claim<'_>, ticket: Ticket) -> Self {
        Self { rule: claim.rule.clone(), client: claim.client, amount: claim.cost, ticket }
    }

    pub fn claim(&self) -> Claim<'_> {
        Claim { rule: &self.rule, client: self.client, cost: self.amount }
    }
}

/// If this process was the one that stalled, the reply is already in the socket. So at the deadline
/// the tasks that would deliver it get a last turn before the store is blamed.
pub async fn by_deadline<F: Future>(deadline: Instant, call: F) -> Option<F::Output> {
    let mut call = std::pin::pin!(call);
    if let Ok(result) = timeout_at(deadline, &mut call).await {
        return Some(result);
    }
    for _ in 0..3 {
        tokio::task::yield_now().await;
    }
    call.now_or_never()
}
