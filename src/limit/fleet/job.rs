//! An op on its way to the store, and what to do with its result.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::oneshot;

use super::store::{Action, Op};
use crate::clock::Micros;
use crate::limit::caller::Source;
use crate::limit::charge::Taken;

pub struct Job {
    pub op: Op,
    pub then: Then,
}

pub enum Then {
    /// The job is a *check*: a request waits for it. Any other job is an *update*.
    Answer(Waiter),
    OpenLease,
    /// Caches the state, unless the store turns out to have lost what was cached.
    Compare,
    /// Caches the state as it is.
    Replace,
    Ignore,
}

pub struct Waiter {
    /// `None` once the request has been told that there is no answer.
    sender: Option<oneshot::Sender<Answer>>,
    pub source: Source,
    /// On the backlog's clock.
    pub deadline: Duration,
}

pub type Answer = Result<Taken, Unanswered>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unanswered {
    Away,
    /// The store answers, but had no time for this check.
    Busy,
    /// The claims' keys may be on two servers, because a Cluster is moving them.
    KeysApart,
}

/// A check's answer. Dropping it at any moment gives back whatever the check takes.
pub struct Pending(oneshot::Receiver<Answer>);

/// A call's times on this replica's clock. Its steps happened somewhere between them.
#[derive(Clone, Copy)]
pub struct Trip {
    pub sent: Micros,
    pub received: Micros,
    /// The time on the clock of the backlog that it came from.
    pub waited_until: Duration,
}

impl Job {
    /// Whether a count would be wrong if this never ran.
    pub fn must_run(&self) -> bool {
        !matches!(self.then, Then::Answer(_))
            && !matches!(self.op.action, Action::Take { .. } | Action::Renew)
    }
}

impl Then {
    pub fn waiter(&mut self) -> Option<&mut Waiter> {
        match self {
            Self::Answer(waiter) => Some(waiter),
            _ => None,
        }
    }
}

impl Waiter {
    pub fn new(source: Source) -> (Self, Pending) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender: Some(sender), source, deadline: Duration::ZERO }, Pending(receiver))
    }

    pub fn is_waiting(&self) -> bool {
        self.sender.as_ref().is_some_and(|sender| !sender.is_closed())
    }

    /// If nobody waits any more, the answer's charges are dropped here, which gives them back.
    pub fn answer(&mut self, answer: Answer) {
        if let Some(sender) = self.sender.take() {
            let _ = sender.send(answer);
        }
    }
}

impl Future for Pending {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        // The sender goes unused only when the runtime that talks to the store has ended.
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or(Err(Unanswered::Away)))
    }
}
