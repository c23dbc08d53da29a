//! One try at all of a request's claims, which are charged together or not at all.
//!
//! Claims can live in different places: this replica's table, its leases, and several Cluster
//! slots. Each place is atomic on its own. So places are asked in turn, all but the last only
//! reserve, and a refusal gives the reservations back. Later places are still asked, without a
//! charge, so that the answer has the longest wait.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::algorithm::{Purpose, Receipt};
use super::limiter::Core;
use super::memory::Item;
use super::permit::{Source, Stake};
use super::rule::{Claim, Shape};
use super::shared::{Failure, Fleet, Recall};
use super::{Charges, Decision, Outcome, Reading, Verdict};
use crate::clock::{Micros, SECOND};

pub(super) struct Attempt<'a> {
    core: &'a Arc<Core>,
    claims: &'a [Claim<'a>],
    pub readings: SmallVec<[Reading; 2]>,
    stakes: Vec<(usize, Stake)>,
    /// Off from the first refusal.
    charging: bool,
    unavailable: bool,
}

/// The claims that one place decides together, as a bit for each index.
#[derive(Clone, Copy)]
struct Group {
    /// `None` is this replica's table.
    lane: Option<usize>,
    members: u64,
}

type Groups = SmallVec<[Group; 2]>;

impl<'a> Attempt<'a> {
    pub fn new(core: &'a Arc<Core>, claims: &'a [Claim<'a>], charging: bool) -> Self {
        let readings = smallvec![Reading::default(); claims.len()];
        Self { core, claims, readings, stakes: Vec::new(), charging, unavailable: false }
    }

    /// For a lone claim that this replica could not decide.
    pub async fn ask_alone(core: &'a Arc<Core>, claims: &'a [Claim<'a>], lane: usize) -> Decision {
        let mut attempt = Self::new(core, claims, true);
        attempt.ask_store(smallvec![Group { lane: Some(lane), members: 1 }]).await;
        attempt.finish()
    }

    pub async fn run(mut self) -> Self {
        let groups = self.decide_here();
        self.ask_store(groups).await;
        self
    }

    pub fn decide_in_memory(&mut self) {
        let all = (1 << self.claims.len()) - 1;
        self.take_in_memory(all, self.last_purpose(), self.core.clock.now());
    }

    /// Does all that needs no trip to the store. Returns the groups that are left for [`Self::ask_store`].
    fn decide_here(&mut self) -> Groups {
        let Some(fleet) = self.core.fleet() else {
            self.decide_in_memory();
            return Groups::new();
        };
        let now = self.core.clock.now();
        let (mut local, mut unheard, mut heard) = (0, 0, 0);
        for (index, claim) in self.claims.iter().enumerate() {
            if !claim.rule.is_shared() {
                local |= 1 << index;
                continue;
            }
            // A lone claim has nothing after it that could refuse.
            let revocable = self.claims.len() > 1;
            match fleet.recall(*claim, now, self.charging, revocable) {
                Recall::Leased(reading, lease) => {
                    let stake = |it| Stake::new(self.core, *claim, Receipt::default(), Source::Lease(it));
                    self.record(index, reading, lease.map(stake));
                }
                Recall::Refused(reading) => self.record(index, reading, None),
                Recall::HadRoom(reading) => {
                    self.readings[index] = reading;
                    heard |= 1 << index;
                }
                Recall::Unknown => unheard |= 1 << index,
            }
        }
        let to_ask = if self.is_stopped() { unheard } else { unheard | heard };
        if to_ask == 0 {
            self.take_in_memory(local, self.last_purpose(), now);
            return Groups::new();
        }
        self.group(fleet, local, to_ask)
    }

    /// Narrow limits go first, so that a client they refuse never touches a wide one. A queue goes
    /// last, as its turn cannot always be given back.
    fn group(&self, fleet: Fleet<'_>, local: u64, shared: u64) -> Groups {
        let mut groups = Groups::new();
        for index in indices(local | shared) {
            let lane = (shared >> index & 1 == 1).then(|| fleet.lane_of(self.claims[index].client));
            match groups.iter_mut().find(|group| group.lane == lane) {
                Some(group) => group.members |= 1 << index,
                None => groups.push(Group { lane, members: 1 << index }),
            }
        }
        groups.sort_by_key(|group| self.order(*group));
        groups
    }

    fn order(&self, group: Group) -> impl Ord + use<> {
        let rules = || indices(group.members).map(|index| self.claims[index].rule);
        (
            rules().any(|rule| rule.gives_turns()),
            group.lane.is_some(),
            rules().map(|rule| rule.capacity).min(),
        )
    }

    async fn ask_store(&mut self, mut groups: Groups) {
        let Some(fleet) = self.core.fleet().filter(|_| !groups.is_empty()) else { return };
        // The first call has a timeout of its own, and later ones share what is left of it.
        let (started, mut deadline) = ((self.claims.len() > 1).then(Instant::now), None);
        while !groups.is_empty() {
            let group = groups.remove(0);
            let purpose = if groups.is_empty() { self.last_purpose() } else { Purpose::Reserve };
            let Some(lane) = group.lane else {
                self.take_in_memory(group.members, purpose, self.core.clock.now());
                continue;
            };
            let claims = indices(group.members).map(|index| self.claims[index]);
            let answer = fleet.take(lane, claims, purpose, self.charging, deadline).await;
            deadline = started.map(|started| started + fleet.timeout());
            match answer {
                Ok(taken) => {
                    for (index, (reading, stake)) in indices(group.members).zip(taken) {
                        self.record(index, reading, stake);
                    }
                }
                Err(Failure::KeysApart) if group.members.count_ones() > 1 => {
                    let apart = indices(group.members).map(|index| Group { members: 1 << index, ..group });
                    groups.extend(apart);
                    groups.sort_by_key(|group| self.order(*group));
                }
                Err(failure) => self.fall_back(fleet, group.members, purpose, failure),
            }
        }
    }

    /// The last place's charge is final, unless the queue may yet have no seat for the request.
    fn last_purpose(&self) -> Purpose {
        let may_queue = self.claims.iter().any(|claim| claim.rule.gives_turns());
        if may_queue && self.core.queue.is_crowded() { Purpose::Reserve } else { Purpose::Spend }
    }

    fn take_in_memory(&mut self, members: u64, purpose: Purpose, now: Micros) {
        if members == 0 {
            return;
        }
        let mut items: SmallVec<[_; 2]> =
            indices(members).map(|index| Item::new(self.claims[index])).collect();
        self.core.table.take(&mut items, purpose, now, self.charging);
        for (index, item) in indices(members).zip(&items) {
            let receipt = item.receipt.filter(|receipt| item.is_revocable(receipt, purpose));
            let stake = receipt.map(|receipt| Stake::new(self.core, item.claim, receipt, Source::Memory));
            self.record(index, item.reading, stake);
        }
    }

    fn fall_back(&mut self, fleet: Fleet<'_>, members: u64, purpose: Purpose, failure: Failure) {
        let claims = indices(members).map(|index| self.claims[index]);
        let (taken, denied) = fleet.take_in_outage(claims, purpose, self.charging, failure);
        self.unavailable |= denied;
        self.charging &= !denied;
        for (index, (reading, stake)) in indices(members).zip(taken) {
            self.record(index, Reading { fell_back: true, ..reading }, stake);
        }
    }

    fn record(&mut self, index: usize, reading: Reading, stake: Option<Stake>) {
        self.readings[index] = reading;
        self.charging &= !reading.refuses();
        if let Some(stake) = stake {
            self.stakes.push((index, stake));
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.unavailable || self.readings.iter().any(Reading::refuses)
    }

    /// A claim whose slot is worth waiting for, because nothing else stops the request.
    pub fn blocking_slot(&self) -> Option<usize> {
        let refusing = || (0..self.claims.len()).filter(|&index| self.readings[index].refuses());
        let can_wait =
            |index: usize| self.claims[index].rule.waits_for_slots() && !self.readings[index].banned;
        refusing().next().filter(|_| !self.unavailable && refusing().all(can_wait))
    }

    /// How long an admitted request must wait for its turn.
    pub fn turn(&self) -> Micros {
        let turns = self.claims.iter().zip(&self.readings).filter(|(claim, reading)| {
            claim.rule.shape == Shape::Bucket && reading.verdict == Verdict::Delayed
        });
        turns.map(|(_, reading)| reading.wait).max().filter(|_| self.charging).unwrap_or(0)
    }

    pub fn refuse_turn(&mut self) {
        self.charging = false;
        for reading in self.readings.iter_mut().filter(|reading| reading.verdict == Verdict::Delayed) {
            (reading.verdict, reading.wait) = (Verdict::Refused, SECOND);
        }
    }

    /// Makes the other rate limits' charges final, whether or not the client stays for its turn.
    pub fn count_arrival(&mut self) {
        self.stakes.retain_mut(|(_, stake)| {
            let waits = stake.is_turn() || stake.outlives_admission();
            if !waits {
                stake.keep();
            }
            waits
        });
    }

    pub fn finish(mut self) -> Decision {
        let outcome = if self.charging {
            Outcome::Admitted
        } else if self.readings.iter().any(Reading::refuses) {
            Outcome::Refused
        } else {
            Outcome::Unavailable
        };
        if self.charging {
            self.stakes.retain_mut(|(_, stake)| {
                stake.keep();
                stake.outlives_admission()
            });
        } else {
            for (index, _given_back) in self.stakes.drain(..) {
                self.readings[index].remaining += self.claims[index].cost;
            }
            for reading in self.readings.iter_mut().filter(|reading| reading.has_room()) {
                (reading.verdict, reading.wait) = (Verdict::Allowed, 0);
            }
        }
        Decision { outcome, readings: self.readings, charges: Charges::new(self.stakes) }
    }
}

fn indices(mut set: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let index = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(index)
    })
}
