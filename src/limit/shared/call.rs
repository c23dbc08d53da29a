//! One batch's trip to the store, and the handing out of what came back.

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Failure, Fleet, Op, Seen, Store, Taken};
use crate::clock::{Clock, Micros};

pub(super) struct Batch {
    pub ops: Vec<Op>,
    /// One for each op.
    pub thens: Vec<Then>,
}

/// A batch that is back.
pub(super) struct Call {
    batch: Batch,
    results: Results,
    trip: Trip,
}

/// A call's times on this replica's clock. The step happened somewhere between them.
#[derive(Clone, Copy)]
pub(super) struct Trip {
    pub sent: Micros,
    pub received: Micros,
    pub data_losses: u64,
}

/// What to do with an op's result.
pub(super) enum Then {
    Answer(oneshot::Sender<Result<Taken, Failure>>),
    OpenLease,
    /// Keep it for later if it did not run.
    Insist,
    /// Put it back in the ledger if it did not run.
    OweAgain,
    Nothing,
}

/// One result for the whole batch, or one for each op if it had to be taken apart.
enum Results {
    Together(Result<Vec<Seen>, Failure>),
    Apart(Vec<Result<Vec<Seen>, Failure>>),
}

impl Batch {
    pub async fn send(self, store: &dyn Store, lane: usize, clock: &Clock) -> Call {
        let (sent, deadline) = (clock.now(), Instant::now() + store.timeout());
        let results = match store.run(lane, &self.ops, deadline).await {
            Err(Failure::KeysApart) if self.ops.len() > 1 => {
                Results::Apart(join_all(self.ops.chunks(1).map(|op| store.run(lane, op, deadline))).await)
            }
            result => Results::Together(result),
        };
        let trip = Trip { sent, received: clock.now(), data_losses: store.data_losses() };
        Call { batch: self, results, trip }
    }
}

impl Call {
    pub fn deliver(self, fleet: Fleet<'_>) {
        let Self { batch, results, trip } = self;
        let jobs = batch.ops.into_iter().zip(batch.thens);
        match results {
            Results::Together(Ok(seen)) => {
                let mut seen = seen.into_iter();
                jobs.for_each(|(op, then)| fleet.answer(&op, then, &mut seen, trip));
            }
            Results::Together(Err(failure)) => jobs.for_each(|(op, then)| fleet.fail(op, then, failure)),
            Results::Apart(results) => {
                for ((op, then), result) in jobs.zip(results) {
                    match result {
                        Ok(seen) => fleet.answer(&op, then, &mut seen.into_iter(), trip),
                        Err(failure) => fleet.fail(op, then, failure),
                    }
                }
            }
        }
    }
}
