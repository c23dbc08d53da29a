//! Telling the store what running requests use, in blocks.
//!
//! A trip for each piece of a stream would cost more than the stream. So a replica adds up what each
//! client uses, and reports it a few times a second and ahead of any check on that client. Each reply
//! shows what the other replicas have used. A paced client gets at most one block ahead of those replies.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::job::Then;
use super::remote::Remote;
use super::store::Action;
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::limit::charge::Ticket;
use crate::limit::pace::{self, Grant, LEAST_BURST};
use crate::limit::rule::{Claim, OwnedClaim, Rule, StateId};

const REPORT_EVERY: Micros = 250 * MILLISECOND;
/// After this long a report is no longer waited for. It may yet be delivered.
const REPLY_PATIENCE: Micros = 2 * SECOND;
/// How often a stream that is a block ahead looks for the reply.
const REPLY_POLL: Micros = 2 * MILLISECOND;

pub struct Reports {
    remote: Arc<Remote>,
    clients: Mutex<HashMap<StateId, Client>>,
}

struct Client {
    /// Its cost is what has not been reported.
    unsent: OwnedClaim,
    /// What has been reported, and is not in the cached state yet.
    unanswered: u64,
    reported_at: Micros,
}

impl Client {
    fn unheard(&self) -> u64 {
        self.unsent.cost + self.unanswered
    }
}

impl Reports {
    pub fn new(remote: Arc<Remote>) -> Self {
        Self { remote, clients: Mutex::default() }
    }

    pub fn add(&self, claim: Claim<'_>) {
        self.add_to(&mut self.clients.lock(), claim);
    }

    /// Charges as much of the claim as its bucket lets pass now.
    pub fn grant(&self, claim: Claim<'_>) -> Grant {
        let clients = &mut *self.clients.lock();
        let unheard = clients.get(&claim.state_id()).map_or(0, Client::unheard);
        let ahead = self.block(claim.rule).saturating_sub(unheard);
        if ahead == 0 {
            return Grant::After(REPLY_POLL);
        }
        let grant = pace::grant(claim.rule, self.heard(claim) + unheard, claim.cost.min(ahead), self.lag());
        if let Grant::Now(cost) = grant {
            self.add_to(clients, Claim { cost, ..claim });
        }
        grant
    }

    /// What the client has used, as far as this replica knows.
    pub fn used(&self, claim: Claim<'_>) -> u64 {
        let unheard = self.clients.lock().get(&claim.state_id()).map_or(0, Client::unheard);
        self.heard(claim) + unheard
    }

    /// Queues what a client has used, so that the store knows of it before it judges them again.
    pub fn send_for(&self, claim: Claim<'_>) {
        if let Some(client) = self.clients.lock().get_mut(&claim.state_id()) {
            self.send(client);
        }
    }

    /// The cached state now includes a report of `claim.cost`.
    pub fn answered(&self, claim: Claim<'_>) {
        if let Some(client) = self.clients.lock().get_mut(&claim.state_id()) {
            client.unanswered = client.unanswered.saturating_sub(claim.cost);
        }
    }

    /// Queues the reports that are due by `moment`, and forgets the clients that are done.
    pub fn send_due(&self, moment: Micros) {
        self.clients.lock().retain(|_, client| {
            if client.reported_at + REPLY_PATIENCE <= moment {
                client.unanswered = 0;
            }
            if client.reported_at + REPORT_EVERY <= moment {
                self.send(client);
            }
            client.unheard() > 0
        });
    }

    fn add_to(&self, clients: &mut HashMap<StateId, Client>, claim: Claim<'_>) {
        let client = clients.entry(claim.state_id()).or_insert_with(|| Client {
            unsent: Claim { cost: 0, ..claim }.to_owned(),
            unanswered: 0,
            reported_at: self.remote.clock.now(),
        });
        client.unsent.cost += claim.cost;
        // At half a block, so that a paced stream has the other half to use while the reply is on its way.
        if client.unsent.cost * 2 >= self.block(claim.rule) {
            self.send(client);
            self.remote.backlog_of(claim.client).wake();
        }
    }

    fn send(&self, client: &mut Client) {
        if client.unsent.cost > 0 {
            let add = Action::Add { until: None };
            self.remote.push(add, client.unsent.borrow(), Ticket::default(), Then::Compare);
            client.unanswered += std::mem::take(&mut client.unsent.cost);
            client.reported_at = self.remote.clock.now();
        }
    }

    fn heard(&self, claim: Claim<'_>) -> u64 {
        let now = self.remote.clock.now();
        self.remote
            .cache
            .update_existing(claim.state_id(), |entry| entry.value.used(claim.rule, now))
            .unwrap_or(0)
    }

    fn block(&self, rule: &Rule) -> u64 {
        (rule.capacity / 4).max(rule.refill_in(LEAST_BURST + self.lag()))
    }

    fn lag(&self) -> Micros {
        2 * self.remote.round_trip.load(Relaxed)
    }
}
