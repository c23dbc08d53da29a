//! What the fleet's store must do: run a call's steps atomically and at most once, and say what it saw.

use std::time::Duration;

use futures_util::future::BoxFuture;
use smallvec::{SmallVec, smallvec};

use crate::clock::Micros;
use crate::fingerprint::Fingerprint;
use crate::limit::algorithm::{Purpose, Receipt, State, Terms};
use crate::limit::charge::Ticket;
use crate::limit::reading::Reading;
use crate::limit::rule::{Claim, OwnedClaim, Shape};

/// How many threads can have a connection of their own.
pub const MAX_THREADS: usize = 64;

pub trait Store: Send + Sync {
    /// Only keys of one shard can be in one call.
    fn shards(&self) -> usize;

    fn shard_of(&self, client: Fingerprint) -> usize;

    /// False once the shard has failed, or has been silent for the [`timeout`](Self::timeout).
    fn is_up(&self, shard: usize) -> bool;

    fn timeout(&self) -> Duration;

    /// How many replicas were last seen, this one included.
    fn replicas(&self) -> u64;

    /// Grows when the store is found to have lost all of a shard's data.
    fn data_losses(&self) -> u64;

    /// Returns what each claim of each op observed. One thread's calls on a shard run in the order
    /// in which they are first polled.
    fn run<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Vec<Observed>, Failure>>;

    /// Asks again for a reply that was lost. `None` means that the call has not run, and never will.
    fn recover<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Option<Vec<Observed>>, Failure>>;
}

pub struct Call {
    pub thread: usize,
    pub shard: usize,
    /// Without one, the reply cannot be recovered.
    pub id: Option<CallId>,
    /// On this replica's clock.
    pub sent: Micros,
    pub ops: Vec<Op>,
}

#[derive(Clone, Copy)]
pub struct CallId {
    /// Grows with each of a thread's calls on a shard, from 1.
    pub number: u64,
    /// Where the store keeps the reply. No other call uses this place until the reply is known.
    pub reply_place: u32,
}

#[derive(Clone, Debug)]
pub struct Op {
    pub action: Action,
    /// Only a take has more than one. For the other actions, the cost is the amount.
    pub claims: SmallVec<[OwnedClaim; 1]>,
    pub ticket: Ticket,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Judges every claim and, if `charge` is set and none refuses, charges them.
    Take {
        purpose: Purpose,
        charge: bool,
    },
    /// Ends a hold and gives the amount back.
    Refund(Receipt),
    /// Charges the amount without asking: until a time on this replica's clock, or else as of now.
    Add {
        until: Option<Micros>,
    },
    /// Adds a slot, or keeps it from lapsing.
    Renew,
    /// Puts back permits that the store has lost.
    Restore(Restore),
    /// Bans until a time on this replica's clock, unless a ban has been set or lifted since `heard_at`.
    /// Without that time, unless a ban is in force.
    RestoreBan {
        until: Micros,
        heard_at: Option<Micros>,
    },
    /// Bans for this long. Zero lifts a ban.
    Ban(Micros),
    Reset,
}

/// Its times are on the state's clock.
#[derive(Clone, Copy, Debug)]
pub struct Restore {
    pub returns: Micros,
    /// The count goes no higher than this, so that nothing is added twice.
    pub total: u64,
    /// A count that was lowered on purpose after this is left alone.
    pub heard_at: Micros,
    /// So is a state of this generation.
    pub intact_born: Option<Micros>,
}

/// A claim's state before a take, or after any other action.
#[derive(Clone, Debug)]
pub struct Observed {
    pub state: State,
    /// The time of the step, on the state's clock.
    pub now: Micros,
    /// When the state was last written before this step, or 0.
    pub written_at: Micros,
    /// Whether the take that it was part of went through.
    pub taken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// It did not run, because the shard is away.
    Away,
    /// It did not run, but this is no outage: a first connection or a redirect took too long.
    NotReady,
    /// It did not run, because its keys may be on two servers.
    KeysApart,
    /// It may have run, so it must not be sent again.
    InDoubt,
    /// It ran, but its reply makes no sense.
    Unreadable,
}

impl Op {
    pub fn one(action: Action, claim: Claim<'_>, ticket: Ticket) -> Self {
        Self { action, claims: smallvec![claim.to_owned()], ticket }
    }

    pub fn purpose(&self) -> Purpose {
        match self.action {
            Action::Take { purpose, .. } => purpose,
            _ => Purpose::Look,
        }
    }

    /// How much work it is for the store, in steps. A log writes each permit.
    pub fn weight(&self) -> usize {
        let steps = |claim: &OwnedClaim| if claim.rule.shape == Shape::Log { claim.cost.max(1) } else { 1 };
        self.claims.iter().map(steps).sum::<u64>() as usize
    }
}

impl Observed {
    /// Repeats the store's judging and charging, so that this becomes the state that it left. The state
    /// has been advanced to the time of the step.
    pub fn replay(&mut self, claim: Claim<'_>, purpose: Purpose) -> (Reading, Option<Receipt>) {
        let terms = Terms::of(claim.rule, purpose);
        let mut reading = self.state.judge(&terms, claim.cost, self.now);
        let is_charged = self.taken && reading.has_room();
        let receipt = is_charged.then(|| self.state.charge(&terms, claim.cost, self.now, &mut reading));
        (reading, receipt)
    }
}
