//! Fleet-wide concurrency slots. The store lets each lapse unless its replica keeps renewing it,
//! which is how a killed replica's slots come free, and how an empty store learns of them again.
//!
//! A slot is a lease too. Under a large limit that is half free, a slot that a request has finished with
//! stays here for a moment as a *spare*, and the client's next request takes it without asking.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::job::{Then, Trip};
use super::lease::SMALL_BUDGET;
use super::remote::Remote;
use super::store::Action;
use crate::clock::Micros;
use crate::config::OnStoreFailure;
use crate::limit::algorithm::{Counter, LEASE_LIFE, Purpose, Receipt, State, Terms, Usage};
use crate::limit::charge::{Charge, Place, Ticket};
use crate::limit::reading::Reading;
use crate::limit::rule::{Claim, OwnedClaim, SLOT_LIFE, StateId};

const RENEW_EVERY: Micros = SLOT_LIFE / 4;

pub struct Slots {
    remote: Arc<Remote>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    slots: HashMap<(Ticket, StateId), Slot>,
    clients: HashMap<StateId, Client>,
    next_round: Micros,
    /// The slots that may become spares, each with the end of that, earliest first.
    reusable: VecDeque<(Micros, Ticket, StateId)>,
}

struct Slot {
    claim: OwnedClaim,
    /// `None` until the store has been told of a slot that was taken while it was away.
    renewed_at: Option<Micros>,
    /// What the store read when it granted the slot, and until when the slot may be used again.
    reuse: Option<(Reading, Micros)>,
}

/// The slots that one client has on this replica.
#[derive(Default)]
struct Client {
    in_flight: u64,
    /// How many it had when the store went away.
    at_outage: Option<u64>,
    spare: Vec<Ticket>,
}

impl Slots {
    pub fn new(remote: Arc<Remote>) -> Self {
        Self { remote, held: Mutex::default() }
    }

    /// For a slot that the store has just granted.
    pub fn hold(self: &Arc<Self>, claim: Claim<'_>, ticket: Ticket, reading: Reading, trip: Trip) -> Charge {
        let (held, capacity, until) = (&mut *self.held.lock(), claim.rule.capacity, trip.sent + LEASE_LIFE);
        held.clients.entry(claim.state_id()).or_default().at_outage = None;
        let reuse =
            (capacity > SMALL_BUDGET && reading.remaining >= capacity / 2).then_some((reading, until));
        held.reusable.extend(reuse.map(|_| (until, ticket, claim.state_id())));
        self.insert(held, ticket, Slot { claim: claim.to_owned(), renewed_at: Some(trip.received), reuse })
    }

    pub fn take_spare(self: &Arc<Self>, claim: Claim<'_>, now: Micros) -> Option<(Reading, Charge)> {
        let held = &mut *(claim.rule.capacity > SMALL_BUDGET).then(|| self.held.lock())?;
        let client = held.clients.get_mut(&claim.state_id())?;
        let ticket = *client.spare.last()?;
        let slot = held.slots.get(&(ticket, claim.state_id()))?;
        let is_alike = slot.claim.cost == claim.cost && slot.claim.rule.capacity == claim.rule.capacity;
        let (reading, _) = slot.reuse.filter(|&(_, until)| now < until && is_alike)?;
        client.spare.pop();
        client.in_flight += claim.cost;
        Some((reading, Charge::new(self.clone(), claim.to_owned(), Receipt::default(), ticket)))
    }

    /// Frees the spares whose time is up.
    pub fn release_spare(&self, now: Micros) {
        let held = &mut *self.held.lock();
        while let Some((_, ticket, id)) = held.reusable.pop_front_if(|(until, ..)| *until <= now) {
            held.slots.entry((ticket, id)).and_modify(|slot| slot.reuse = None);
            let Some(client) = held.clients.get_mut(&id) else { continue };
            if let Some(position) = client.spare.iter().position(|&spare| spare == ticket) {
                client.spare.remove(position);
                self.remove(held, ticket, id);
            }
        }
    }

    /// With `share`, a replica has an equal part of the slots, or twice what it was using if that is more.
    pub fn take_in_outage(self: &Arc<Self>, claim: Claim<'_>, charge: bool) -> (Reading, Option<Charge>) {
        let (rule, held) = (claim.rule, &mut *self.held.lock());
        let (in_flight, at_outage) = held
            .clients
            .get_mut(&claim.state_id())
            .map_or((0, 0), |client| (client.in_flight, *client.at_outage.get_or_insert(client.in_flight)));
        let capacity = match rule.policy().on_store_failure {
            OnStoreFailure::Local => rule.capacity,
            OnStoreFailure::Share => {
                let equal_part = rule.capacity / self.remote.store.replicas();
                equal_part.max(2 * at_outage).max(1).min(rule.capacity)
            }
            OnStoreFailure::Allow | OnStoreFailure::Deny => u64::MAX,
        };
        let mut state = State { usage: Usage::Counter(Counter::slots(in_flight)), ..State::new(rule) };
        let terms = Terms { capacity, ..Terms::of(rule, Purpose::Spend) };
        let mut reading = state.judge(&terms, claim.cost, 0);
        if !(charge && reading.has_room()) {
            return (reading, None);
        }
        state.charge(&terms, claim.cost, 0, &mut reading);
        held.clients.entry(claim.state_id()).or_default().at_outage = Some(at_outage);
        let slot = Slot { claim: claim.to_owned(), renewed_at: None, reuse: None };
        (reading, Some(self.insert(held, self.remote.new_ticket(), slot)))
    }

    fn insert(self: &Arc<Self>, held: &mut Held, ticket: Ticket, slot: Slot) -> Charge {
        let (claim, id) = (slot.claim.clone(), slot.claim.borrow().state_id());
        held.clients.entry(id).or_default().in_flight += claim.cost;
        held.slots.insert((ticket, id), slot);
        Charge::new(self.clone(), claim, Receipt::default(), ticket)
    }

    fn remove(&self, held: &mut Held, ticket: Ticket, id: StateId) {
        held.slots.remove(&(ticket, id)).into_iter().for_each(|slot| self.release(&slot, ticket));
        if let Entry::Occupied(client) = held.clients.entry(id)
            && client.get().in_flight == 0
            && client.get().spare.is_empty()
        {
            client.remove();
        }
    }

    /// Renews the slots that are due, or `all` after the store may have lost them.
    pub fn renew(&self, now: Micros, all: bool) {
        let held = &mut *self.held.lock();
        if now < held.next_round && !all {
            return;
        }
        held.next_round = now + RENEW_EVERY / 8;
        for (&(ticket, _), slot) in &mut held.slots {
            let is_due = all || slot.renewed_at.is_none_or(|at| at + RENEW_EVERY <= now);
            if is_due && self.remote.is_up(self.remote.store.shard_of(slot.claim.client)) {
                slot.renewed_at = Some(now);
                self.remote.push(Action::Renew, slot.claim.borrow(), ticket, Then::Ignore);
            }
        }
    }

    pub fn release_all(&self) {
        let held = &mut *self.held.lock();
        held.clients.clear();
        held.slots.drain().for_each(|((ticket, _), slot)| self.release(&slot, ticket));
    }

    /// The caller holds the lock, under which renewals are queued too. So none can follow the release.
    fn release(&self, slot: &Slot, ticket: Ticket) {
        if slot.renewed_at.is_some() {
            self.remote
                .push(Action::Refund(Receipt::default()), slot.claim.borrow(), ticket, Then::Ignore)
                .wake();
        }
    }
}

impl Place for Slots {
    fn settle(&self, claim: Claim<'_>, _: Receipt, ticket: Ticket, _: u64) {
        let (held, id) = (&mut *self.held.lock(), claim.state_id());
        let (Some(slot), Some(client)) = (held.slots.get(&(ticket, id)), held.clients.get_mut(&id)) else {
            return;
        };
        client.in_flight -= claim.cost;
        match slot.reuse {
            Some(_) => client.spare.push(ticket),
            None => self.remove(held, ticket, id),
        }
    }
}
