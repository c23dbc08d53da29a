//! Counting with the fleet, for far less than a store call each request.
//!
//! Three things keep the count exact and the store idle: `lane` sends checks in batches, `mirror`
//! repeats a refusal without asking again, and `lease` spends permits that were paid for in
//! advance. `outage` carries on from the mirrors while the store is away.

pub(super) mod answer;
mod call;
mod lane;
mod lease;
mod mirror;
#[cfg(test)]
pub(super) mod model;
mod outage;
#[cfg(test)]
mod simulation;
mod slots;
mod store;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use call::Then;
use lane::Lane;
pub(super) use lease::Lease;
pub(super) use mirror::{Mirror, Recall};
pub(super) use store::{Action, Failure, Op, Seen, Store, Target, Ticket, by_deadline};

use super::algorithm::{Purpose, Receipt};
use super::limiter::Core;
use super::permit::Stake;
use super::rule::{Claim, Shape};
use super::{Adjustment, Reading};
use crate::clock::{Micros, micros};
use crate::fingerprint::Fingerprint;

/// Work that no request waits for is gathered and sent this often.
const UPKEEP: Duration = Duration::from_millis(50);

pub(super) struct Shared {
    store: Arc<dyn Store>,
    lanes: Vec<Arc<Lane>>,
    leases: Mutex<Vec<Arc<Lease>>>,
    slots: slots::Slots,
    ledger: outage::Ledger,
    next_ticket: AtomicU64,
    /// Dropping this ends the tasks, which hold the limiter only weakly.
    tasks: Mutex<JoinSet<()>>,
}

/// A limiter that has a store.
#[derive(Clone, Copy)]
pub(super) struct Fleet<'a> {
    pub core: &'a Arc<Core>,
    pub shared: &'a Shared,
}

/// Each claim's reading, and its charge if that is not final.
pub(super) type Taken = SmallVec<[(Reading, Option<Stake>); 1]>;

impl Shared {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            lanes: (0..store.lanes()).map(|_| Arc::default()).collect(),
            store,
            leases: Mutex::default(),
            slots: slots::Slots::default(),
            ledger: outage::Ledger::default(),
            next_ticket: AtomicU64::new(super::redis::random() >> 12),
            tasks: Mutex::default(),
        }
    }
}

impl Fleet<'_> {
    pub fn spawn_tasks(self) {
        let mut tasks = self.shared.tasks.lock();
        for (index, lane) in self.shared.lanes.iter().enumerate() {
            tasks.spawn(lane.clone().drive(index, self.shared.store.clone(), Arc::downgrade(self.core)));
        }
        let core = Arc::downgrade(self.core);
        tasks.spawn(async move {
            loop {
                sleep(UPKEEP).await;
                let Some(core) = core.upgrade() else { return };
                if let Some(fleet) = core.fleet() {
                    fleet.upkeep(core.clock.now());
                }
            }
        });
    }

    fn upkeep(self, now: Micros) {
        self.retire_leases(now);
        self.renew_slots(now);
        self.repay_some();
        for (index, lane) in self.shared.lanes.iter().enumerate() {
            lane.flush(self.shared.store.is_up(index));
        }
    }

    pub fn lane_of(self, client: Fingerprint) -> usize {
        self.shared.store.lane_of(client)
    }

    pub fn timeout(self) -> Duration {
        self.shared.store.timeout()
    }

    /// Asks the store about claims that share a lane. A request that has asked before has a `deadline`.
    pub async fn take<'c>(
        self,
        lane: usize,
        claims: impl Iterator<Item = Claim<'c>>,
        purpose: Purpose,
        charge: bool,
        deadline: Option<Instant>,
    ) -> Result<Taken, Failure> {
        if !self.shared.store.is_up(lane) || self.shared.lanes[lane].is_behind() {
            return Err(Failure::NotRun);
        }
        let targets = claims.map(|claim| {
            self.repay(claim);
            Target::new(claim, self.ticket(claim))
        });
        self.call(lane, Op { action: Action::Take { purpose, charge }, targets: targets.collect() }, deadline)
            .await
    }

    pub fn settle(self, claim: Claim<'_>, ticket: Ticket, receipt: Receipt, refund: u64) {
        let op = Op::one(Action::Settle(receipt), Claim { cost: refund, ..claim }, ticket);
        self.lane(claim.client).send(op, Then::Insist);
    }

    pub async fn adjust(self, claim: Claim<'_>, adjustment: Adjustment) -> Result<Reading, Failure> {
        let action = match adjustment {
            Adjustment::Look => Action::Take { purpose: Purpose::Look, charge: false },
            Adjustment::Reset => Action::Reset,
            Adjustment::Ban(span) => Action::Ban(micros(span)),
            Adjustment::Unban => Action::Ban(0),
        };
        self.repay(claim);
        let taken =
            self.call(self.lane_of(claim.client), Op::one(action, claim, Ticket::default()), None).await?;
        taken.first().map(|(reading, _)| *reading).ok_or(Failure::InDoubt)
    }

    /// Returns every lease and slot, reports what is owed, and waits a bounded time for that to land.
    pub async fn give_everything_back(self) {
        let deadline = Instant::now() + 4 * self.timeout();
        self.release_all_slots();
        loop {
            self.upkeep(Micros::MAX);
            let idle = self.shared.lanes.iter().all(|lane| lane.is_idle());
            if idle && self.shared.leases.lock().is_empty() || Instant::now() >= deadline {
                return;
            }
            sleep(Duration::from_millis(2)).await;
        }
    }

    async fn call(self, lane: usize, op: Op, deadline: Option<Instant>) -> Result<Taken, Failure> {
        let (answer, answered) = oneshot::channel();
        let is_prompt = self.shared.lanes[lane].send(op, Then::Answer(answer));
        let answered = match deadline {
            // The call's own timeout will do, and spares the request a timer.
            None if is_prompt => Some(answered.await),
            _ => Box::pin(by_deadline(deadline.unwrap_or(Instant::now() + self.timeout()), answered)).await,
        };
        if answered.is_none() {
            self.shared.lanes[lane].fall_behind();
        }
        answered.and_then(Result::ok).unwrap_or(Err(Failure::InDoubt))
    }

    fn lane(&self, client: Fingerprint) -> &Lane {
        &self.shared.lanes[self.lane_of(client)]
    }

    fn ticket(self, claim: Claim<'_>) -> Ticket {
        match claim.rule.shape {
            Shape::Log | Shape::Slots => Ticket(self.shared.next_ticket.fetch_add(1, Relaxed)),
            _ => Ticket::default(),
        }
    }
}
