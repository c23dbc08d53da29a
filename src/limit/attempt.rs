//! One try at all of a request's claims, which are charged together or not at all.
//!
//! Claims can live in different places: this replica's memory, its leases, and several shards of
//! Redis. Each place is atomic on its own. So places are asked in turn, all but the last only reserve,
//! and a refusal drops the reservations. Later places are still asked, without a charge, so that the
//! answer has the longest wait.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::algorithm::Purpose;
use super::bit_set::indices;
use super::caller::Source;
use super::charge::{Charge, Charges, Taken, keep};
use super::decision::{Decision, Outcome};
use super::fleet::{Check, Fleet, Pending, Recall, Unanswered};
use super::lines::Holder;
use super::memory::Memory;
use super::reading::{Reading, Shed, Verdict};
use super::rule::{Claim, Rule, Shape};
use crate::clock::{Clock, Micros, SECOND};
use crate::config::MAX_LIMITS_PER_ROUTE;

/// Everywhere that a claim can be counted.
pub(super) struct Places {
    pub clock: Clock,
    pub memory: Arc<Memory>,
    pub fleet: Option<Fleet>,
}

impl Places {
    pub fn fleet_for(&self, rule: &Rule) -> Option<&Fleet> {
        self.fleet.as_ref().filter(|_| rule.is_shared())
    }
}

/// Dropping an attempt, also while it runs, gives back all that it has taken.
pub(super) struct Attempt<'a> {
    places: &'a Places,
    claims: &'a [Claim<'a>],
    source: Source,
    readings: SmallVec<[Reading; 2]>,
    charges: Vec<(usize, Charge)>,
    /// Off from the first refusal.
    is_charging: bool,
    may_wait: bool,
    /// Something else may yet refuse the request.
    only_reserves: bool,
    only_looks: bool,
    /// Why the request stops, if no rule refuses it.
    failure: Option<Outcome>,
}

/// The claims that one place decides together, as a bit for each index.
#[derive(Clone, Copy)]
struct Group {
    /// `None` is this replica's memory.
    shard: Option<usize>,
    members: u64,
}

type Groups = SmallVec<[Group; 2]>;

impl<'a> Attempt<'a> {
    pub fn new(places: &'a Places, claims: &'a [Claim<'a>], source: Source) -> Self {
        assert!(claims.len() <= MAX_LIMITS_PER_ROUTE, "too many claims for one request");
        let readings = claims.iter().map(|claim| Reading::untouched(claim.rule.capacity)).collect();
        let charges = Vec::new();
        Self {
            places,
            claims,
            source,
            readings,
            charges,
            is_charging: true,
            may_wait: true,
            only_reserves: false,
            only_looks: false,
            failure: None,
        }
    }

    /// It charges nothing, and starts no ban.
    pub fn only_looking(self) -> Self {
        Self { only_looks: true, ..self.without_charging() }
    }

    pub fn only_reserving(self, only_reserves: bool) -> Self {
        Self { only_reserves, ..self }
    }

    pub fn without_charging(self) -> Self {
        Self { is_charging: false, ..self }
    }

    pub fn without_waiting(self) -> Self {
        Self { may_wait: false, ..self }
    }

    pub async fn run(mut self) -> Self {
        match &self.places.fleet {
            Some(fleet) => {
                let groups = self.decide_here(fleet);
                self.ask(fleet, groups).await;
            }
            None => self.decide_in_memory(),
        }
        self
    }

    /// For a lone claim that Redis was asked about, and did not answer.
    pub fn unanswered(mut self, fleet: &Fleet, why: Unanswered) -> Decision {
        self.do_without_answer(fleet, 1, why);
        self.finish()
    }

    pub fn decide_in_memory(&mut self) {
        let all = u64::MAX.unbounded_shr(64 - self.claims.len() as u32);
        self.take_in_memory(all, self.purpose(true), self.places.clock.now());
    }

    pub fn decide_as_in_outage(&mut self) {
        let Some(fleet) = &self.places.fleet else { return self.decide_in_memory() };
        for group in self.decide_here(fleet) {
            match group.shard {
                Some(_) => self.fall_back(fleet, group.members),
                None => self.take_in_memory(group.members, self.purpose(false), self.places.clock.now()),
            }
        }
    }

    /// Does all that needs no trip to Redis, and returns the groups that are left.
    fn decide_here(&mut self, fleet: &Fleet) -> Groups {
        let now = self.places.clock.now();
        let (mut local, mut unknown, mut had_room) = (0, 0, 0);
        for (index, &claim) in self.claims.iter().enumerate() {
            if !claim.rule.is_shared() {
                local |= 1 << index;
                continue;
            }
            match fleet.recall(claim, now, self.is_charging, false) {
                Recall::Leased(reading, charge) => self.record(index, reading, charge),
                Recall::Refused(reading) => self.record(index, reading, None),
                Recall::HadRoom(reading) => {
                    self.readings[index] = reading;
                    had_room |= 1 << index;
                }
                Recall::Unknown => unknown |= 1 << index,
            }
        }
        let to_ask = if self.is_stopped() { unknown } else { unknown | had_room };
        let mut groups = Groups::new();
        if to_ask == 0 {
            self.take_in_memory(local, self.purpose(true), now);
            return groups;
        }
        for index in indices(local | to_ask) {
            let shard = (to_ask >> index & 1 == 1).then(|| fleet.shard_of(self.claims[index].client));
            match groups.iter_mut().find(|group| group.shard == shard) {
                Some(group) => group.members |= 1 << index,
                None => groups.push(Group { shard, members: 1 << index }),
            }
        }
        groups.sort_by_key(|group| self.order(*group));
        groups
    }

    /// Narrow limits go first, so that a client they refuse never touches a wide one. A queue goes
    /// last, as its turn cannot always be given back.
    fn order(&self, group: Group) -> impl Ord + use<> {
        let rules = || self.members(group.members).map(|claim| claim.rule);
        (
            rules().any(|rule| rule.gives_turns()),
            group.shard.is_some(),
            rules().map(|rule| rule.capacity).min(),
        )
    }

    async fn ask(&mut self, fleet: &Fleet, mut groups: Groups) {
        let started = (self.claims.len() > 1 && !groups.is_empty()).then(Instant::now);
        // All the calls share one timeout. If they might not fit into it in turn, they go together.
        let together = !fleet.has_time_for(groups.iter().filter(|group| group.shard.is_some()).count());
        let mut pending: SmallVec<[(Group, Pending); 1]> = SmallVec::new();
        while !groups.is_empty() {
            let group = groups.remove(0);
            let purpose = self.purpose(groups.is_empty() && pending.is_empty());
            let Some(shard) = group.shard else {
                self.take_in_memory(group.members, purpose, self.places.clock.now());
                continue;
            };
            let check = Check {
                purpose,
                charge: self.is_charging,
                source: self.source,
                waited: started.map_or(Duration::ZERO, |started| started.elapsed()),
                is_optional: self.is_stopped(),
            };
            pending.push((group, fleet.ask(shard, self.members(group.members), check)));
            if together && groups.first().is_some_and(|next| next.shard.is_some()) {
                continue;
            }
            while !pending.is_empty() {
                let (group, answer) = pending.remove(0);
                match answer.await {
                    Ok(taken) => self.record_all(group.members, taken),
                    Err(Unanswered::KeysApart) if group.members.count_ones() > 1 => {
                        groups.extend(
                            indices(group.members).map(|index| Group { members: 1 << index, ..group }),
                        );
                        groups.sort_by_key(|group| self.order(*group));
                    }
                    Err(why) => self.do_without_answer(fleet, group.members, why),
                }
            }
        }
    }

    fn do_without_answer(&mut self, fleet: &Fleet, members: u64, why: Unanswered) {
        match why {
            Unanswered::Away | Unanswered::KeysApart => self.fall_back(fleet, members),
            Unanswered::Busy => self.leave_out(members),
        }
    }

    fn purpose(&self, is_last: bool) -> Purpose {
        match (self.may_wait, is_last && !self.only_reserves) {
            _ if self.only_looks => Purpose::Look,
            (false, _) => Purpose::ReserveNow,
            (true, false) => Purpose::Reserve,
            (true, true) => Purpose::Spend,
        }
    }

    fn take_in_memory(&mut self, members: u64, purpose: Purpose, now: Micros) {
        if members != 0 {
            let taken = self.places.memory.take(self.members(members), purpose, now, self.is_charging);
            self.record_all(members, taken);
        }
    }

    /// Applies each rule's `on_store_failure`.
    fn fall_back(&mut self, fleet: &Fleet, members: u64) {
        if self.members(members).any(|claim| claim.rule.denies_in_outage()) {
            self.fail(Outcome::Unavailable);
        }
        let mut in_order = SmallVec::<[_; 4]>::from_iter(indices(members));
        in_order.sort_by_key(|&index| self.claims[index].rule.gives_turns());
        for index in in_order {
            let (reading, charge) =
                fleet.take_in_outage(self.claims[index], self.purpose(false), self.is_charging);
            self.record(index, Reading { fell_back: true, ..reading }, charge);
        }
    }

    /// Redis had no time for these claims. A shadow limit stops nobody, so it just misses the request.
    fn leave_out(&mut self, members: u64) {
        for index in indices(members) {
            self.readings[index] = Reading::untouched(self.claims[index].rule.capacity);
        }
        if self.members(members).any(|claim| !claim.rule.policy().shadow) {
            self.fail(Outcome::Busy);
        }
    }

    fn fail(&mut self, outcome: Outcome) {
        self.is_charging = false;
        self.failure.get_or_insert(outcome);
    }

    fn members(&self, members: u64) -> impl Iterator<Item = Claim<'a>> + use<'a> {
        let claims = self.claims;
        indices(members).map(move |index| claims[index])
    }

    fn record_all(&mut self, members: u64, taken: Taken) {
        for (index, (reading, charge)) in indices(members).zip(taken) {
            self.record(index, reading, charge);
        }
    }

    fn record(&mut self, index: usize, reading: Reading, charge: Option<Charge>) {
        self.readings[index] = reading;
        self.is_charging &= !reading.refuses();
        if let Some(charge) = charge {
            // A stream keeps this list for as long as it runs.
            self.charges.reserve_exact(self.claims.len().saturating_sub(self.charges.len()));
            self.charges.push((index, charge));
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.failure.is_some() || self.readings.iter().any(Reading::refuses)
    }

    /// A claim whose slot is worth waiting for, because nothing else stops the request.
    pub fn blocking_slot(&self) -> Option<usize> {
        let refusing = || (0..self.claims.len()).filter(|&index| self.readings[index].refuses());
        let can_wait =
            |index: usize| self.claims[index].rule.waits_for_slots() && !self.readings[index].banned;
        let is_denied = self.failure == Some(Outcome::Unavailable);
        refusing().next().filter(|_| !is_denied && refusing().all(can_wait))
    }

    /// Records that the request stood in line for the slot of claim `index`.
    pub fn note_wait(&mut self, index: usize, wait: Micros) {
        let reading = &mut self.readings[index];
        if reading.has_room() {
            (reading.verdict, reading.wait) = (Verdict::Delayed, wait);
        }
    }

    pub fn remaining(&self, index: usize) -> u64 {
        self.readings[index].remaining
    }

    /// Refuses the slot of claim `index`, also if it is free: it is then someone else's.
    pub fn shed(mut self, index: usize, why: Shed) -> Self {
        let (reading, verdict) = (self.readings[index], Verdict::Refused);
        let (wait, reset) = (reading.wait.max(SECOND), reading.reset.max(SECOND));
        let refusal = Reading { verdict, remaining: 0, wait, reset, is_unknown: false, ..reading };
        self.record(index, Reading { shed: Some(why), ..refusal }, None);
        self
    }

    /// Gives each slot that others may wait for the holder of its claim's index.
    pub fn hold_slots(&mut self, holder: impl Fn(usize) -> Holder) {
        let slots = self.charges.iter_mut().filter(|(_, charge)| charge.claim().rule.waits_for_slots());
        slots.for_each(|(index, charge)| charge.holder = Some(Box::new(holder(*index))));
    }

    /// How long an admitted request must wait for its turn.
    pub fn turn(&self) -> Micros {
        let turns = self.claims.iter().zip(&self.readings).filter(|(claim, reading)| {
            claim.rule.shape == Shape::Bucket && reading.verdict == Verdict::Delayed
        });
        turns.map(|(_, reading)| reading.wait).max().filter(|_| self.is_charging).unwrap_or(0)
    }

    /// Makes the other rate limits' charges final, whether or not the client stays for its turn.
    pub fn count_arrival(&mut self) {
        self.charges.retain_mut(|(_, charge)| {
            let is_counted = !charge.claim().rule.gives_turns() && !charge.claim().rule.settles_late();
            if is_counted {
                charge.keep();
            }
            !is_counted || charge.claim().rule.stays_open()
        });
    }

    pub fn finish(mut self) -> Decision {
        let outcome = if self.is_charging {
            if !self.only_reserves {
                keep(&mut self.charges);
            }
            Outcome::Admitted
        } else {
            for (index, _given_back) in self.charges.drain(..) {
                let (reading, cost) = (&mut self.readings[index], self.claims[index].cost);
                (reading.used, reading.remaining) =
                    (reading.used.saturating_sub(cost), reading.remaining + cost);
            }
            for reading in self.readings.iter_mut().filter(|reading| reading.has_room()) {
                (reading.verdict, reading.wait) = (Verdict::Allowed, 0);
            }
            match self.readings.iter().any(Reading::refuses) {
                false if self.only_looks => self.failure.unwrap_or(Outcome::Admitted),
                false => self.failure.unwrap_or(Outcome::Refused),
                true => Outcome::Refused,
            }
        };
        Decision { outcome, readings: self.readings, charges: Charges::new(self.charges) }
    }
}
