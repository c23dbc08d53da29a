//! What the limiter's decision means for a request: what the client is told, and what is counted
//! and logged.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::exchange::Exchange;
use super::reply::{Reply, refusal_body};
use super::worker::View;
use super::{Account, Head};
use crate::clock::duration;
use crate::config::Target;
use crate::limit::{self, Decision, Reading, Verdict};
use crate::telemetry::RefusedClient;

/// One limit's part in a decision.
pub type Row = (Account, Reading);

pub struct Ruling<'a> {
    pub view: &'a View,
    pub accounts: &'a [Account],
    pub decision: &'a Decision,
}

impl<'a> Ruling<'a> {
    fn rows(&self) -> impl Iterator<Item = Row> + use<'a> {
        let readings = self.decision.readings.iter().copied();
        self.accounts.iter().copied().zip(readings)
    }

    fn refusals(&self) -> impl Iterator<Item = Row> + use<'a> {
        self.rows().filter(|(_, reading)| reading.refuses())
    }

    /// The refusal with the longest wait, or else the limit with the fewest such requests left.
    pub fn nearest_to_exhaustion(&self) -> Option<Row> {
        let limits = &self.view.config().limits;
        let enforced = self.rows().filter(|row| !limits[row.0.limit].policy.shadow);
        enforced.min_by_key(|(account, reading)| match reading.refuses() {
            true => (None, Reverse(reading.wait)),
            false => (Some(reading.remaining / account.cost), Reverse(reading.reset)),
        })
    }

    /// A request is degraded only if every limit that refused it offers that.
    pub fn on_limit(&self) -> Option<&'a Target> {
        let limits = &self.view.config().limits;
        let mut offers = self.refusals().map(|row| limits[row.0.limit].on_limit.as_ref());
        let first = offers.next()??;
        offers.all(|offer| offer.is_some()).then_some(first)
    }

    pub fn refusal(&self, reply: Reply, on_limit: Option<&Target>) -> Reply {
        let wait = self.refusals().map(|(_, reading)| reading.wait).max();
        let wait = wait.unwrap_or_default();
        if let Some(Target::Respond(respond)) = on_limit {
            return reply.degraded(respond, wait);
        }
        let refusing: SmallVec<[_; 4]> = self.refusals().map(|row| row.0.limit).collect();
        let body = match refusing[..] {
            [only] => self.view.limit(only).refusal.clone(),
            _ => {
                let name = |&limit: &usize| self.view.config().limits[limit].name.as_str();
                refusal_body(&refusing.iter().map(name).collect::<Vec<_>>())
            }
        };
        reply.refusal(body, wait)
    }

    pub fn count(&self, exchange: &Exchange) {
        let outcome = self.decision.outcome;
        let (mut delayed, mut shadow_refused) = (false, false);
        for (account, reading) in self.rows() {
            let meter = &self.view.limit(account.limit).meter;
            if reading.fell_back {
                meter.fallbacks.increment();
            }
            match (reading.verdict, outcome) {
                (Verdict::Allowed, limit::Outcome::Admitted) => meter.allowed.increment(),
                (Verdict::Delayed, limit::Outcome::Admitted) => {
                    meter.delayed.increment();
                    delayed |= !self.view.config().limits[account.limit].policy.shadow;
                }
                (Verdict::Refused, limit::Outcome::Refused) => {
                    meter.refused.increment();
                    self.count_client(exchange, &account);
                }
                (Verdict::ShadowRefused, _) => {
                    meter.shadow_refused.increment();
                    shadow_refused |= outcome == limit::Outcome::Admitted;
                    self.count_client(exchange, &account);
                }
                // Something else stopped the request, and this limit was not charged.
                _ => {}
            }
        }
        let on_route = || &self.view.route_meter(Some(exchange.route)).hindered;
        if delayed {
            on_route().delayed.increment();
        }
        if shadow_refused {
            on_route().shadow_refused.increment();
        }
    }

    fn count_client(&self, exchange: &Exchange, account: &Account) {
        let limit = &self.view.config().limits[account.limit];
        let describe = || RefusedClient {
            limit: limit.name.as_str().into(),
            client: account.client,
            key: self.clear_key(exchange, account),
            plan: self.view.rulebook().plan(account).name.clone(),
            shadow: limit.policy.shadow,
            refusals: 1,
        };
        let now = exchange.record.arrived;
        self.view.tools.refusals.count(now, &limit.name, account.client, describe);
    }

    fn clear_key(&self, exchange: &Exchange, account: &Account) -> Option<String> {
        let (route, head) = (exchange.route, Head::of(&exchange.request));
        self.view.rulebook().clear_key(route, account.limit, &head, exchange.address)
    }

    pub fn log(&self, exchange: &mut Exchange, shown: Option<Row>) {
        if exchange.record.line.is_none() {
            return;
        }
        let limits = &self.view.config().limits;
        let with = |verdict| self.rows().find(|row| row.1.verdict == verdict);
        let notable = shown
            .filter(|row| row.1.refuses())
            .or_else(|| with(Verdict::ShadowRefused))
            .or_else(|| with(Verdict::Delayed))
            .or(shown)
            .or_else(|| self.rows().next());
        let Some((account, reading)) = notable else { return };
        let limit = &limits[account.limit];
        let key = limit.reveal_keys.then(|| self.clear_key(exchange, &account));

        let Some(line) = &mut exchange.record.line else { return };
        let named = |account: &Account| (limits[account.limit].name.as_str(), account.client);
        line.fingerprints("clients", self.accounts.iter().map(named));
        line.text("limit", &limit.name);
        line.word("decision", verdict_name(reading.verdict));
        line.fingerprint("client", account.client);
        if let Some(key) = key.flatten() {
            line.text("key", &key);
        }
        if reading.verdict == Verdict::Delayed && !limit.policy.shadow {
            line.millis("queued_ms", duration(reading.wait));
        }
    }
}

fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Allowed => "allowed",
        Verdict::Delayed => "delayed",
        Verdict::Refused => "refused",
        Verdict::ShadowRefused => "shadow_refused",
    }
}
