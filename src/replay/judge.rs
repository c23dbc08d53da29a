//! Puts each event to the real limiter, and keeps the score by limit.

use http::HeaderMap;
use jiff::Timestamp;

use super::clients::{Demand, Refusals};
use super::event::Event;
use super::report::{LimitReport, RefusedClient, Report};
use crate::admission::{Claim, ClaimResult, Decision, Head, Reservation, Rulebook};
use crate::clock::{Clock, Micros, micros};
use crate::config::{Attribute, Limit, Measure};
use crate::limit::{Limiter, Outcome, Verdict};

/// Clients tracked at once, over all limits.
const MAX_CLIENTS: usize = 800_000;
const MOST_REFUSED: usize = 10;

pub struct Judge<'a> {
    rulebook: &'a Rulebook,
    clock: Clock,
    limiter: Limiter,
    scores: Vec<Score>,
    clients_per_limit: usize,
    first_time: Option<Micros>,
    refused: u64,
    delayed: u64,
}

struct Score {
    report: LimitReport,
    demand: Demand,
    refusals: Refusals,
}

impl<'a> Judge<'a> {
    pub fn new(rulebook: &'a Rulebook) -> Self {
        let config = rulebook.config();
        let clock = Clock::manual(0);
        let clients_per_limit = (MAX_CLIENTS / config.limits.len().max(1)).max(1024);
        let score = |limit: &Limit| Score {
            report: LimitReport::blank(limit),
            demand: Demand::new(micros(limit.budget.window()), clients_per_limit),
            refusals: Refusals::default(),
        };
        Self {
            rulebook,
            limiter: Limiter::in_memory(config.max_local_keys, clock.clone()),
            clock,
            scores: config.limits.iter().map(score).collect(),
            clients_per_limit,
            first_time: None,
            refused: 0,
            delayed: 0,
        }
    }

    pub fn judge(&mut self, event: &Event) {
        self.first_time.get_or_insert(event.time);
        self.clock.advance_to(event.time);
        for claim in &event.claims {
            if self.rulebook.limits()[claim.limit].counts(event.status) {
                self.scores[claim.limit].demand.add(claim.client, event.amount(claim), event.time);
            }
        }
        self.decide(event);
    }

    /// Judges events that the clock has passed, against each other only. Call it last.
    pub fn judge_apart(&mut self, events: Vec<Event>) {
        let clock = Clock::manual(0);
        self.limiter = Limiter::in_memory(self.rulebook.config().max_local_keys, clock.clone());
        for event in events {
            self.first_time = self.first_time.min(Some(event.time));
            clock.advance_to(event.time);
            self.decide(&event);
        }
    }

    fn decide(&mut self, event: &Event) {
        let rulebook = self.rulebook;
        let mut decision = Decision::in_memory(&self.limiter, rulebook.limits(), event.claims.clone());
        if decision.outcome() == Outcome::Admitted {
            self.settle(decision.take_reservation(), event);
        }

        self.refused += u64::from(decision.outcome() == Outcome::Refused);
        self.delayed += u64::from(decision.results().any(|each| each.reading.verdict == Verdict::Delayed));
        for ClaimResult { claim, reading, .. } in decision.results() {
            let score = &mut self.scores[claim.limit];
            score.report.requests += 1;
            match reading.verdict {
                Verdict::Allowed => {}
                Verdict::Delayed => score.report.delayed += 1,
                Verdict::Refused | Verdict::ShadowRefused => {
                    score.report.refused += 1;
                    score
                        .refusals
                        .add(claim.client, self.clients_per_limit / 4, || describe(rulebook, event, claim));
                }
            }
        }
    }

    fn settle(&self, mut reservation: Reservation, event: &Event) {
        let limits = self.rulebook.limits();
        reservation.settle(limits, event.status);
        for claim in reservation.claims().filter(|claim| limits[claim.limit].config.measure == Measure::Bytes)
        {
            self.limiter.flow(claim.with_rule(limits)).add(event.amount(&claim).saturating_sub(claim.cost));
        }
        event.used.iter().for_each(|&(limit, amount)| reservation.settle_at(limit, amount));
    }

    pub fn into_report(self) -> Report {
        let stamp = |time| Timestamp::from_microsecond(time).ok().map(|time| time.to_string());
        Report {
            from: self.first_time.and_then(stamp),
            to: self.first_time.and_then(|_| stamp(self.clock.now())),
            refused: self.refused,
            delayed: self.delayed,
            limits: self.scores.into_iter().map(Score::into_report).collect(),
            ..Report::default()
        }
    }
}

impl Score {
    fn into_report(self) -> LimitReport {
        let mut client_rates = self.demand.into_rates();
        let mut clients_refused = self.refusals.client_count();
        if self.refusals.is_approximate()
            && let Some(rates) = &mut client_rates
        {
            rates.approximate = true;
            clients_refused = clients_refused.min(rates.clients);
        }
        let most_refused = self.refusals.most(MOST_REFUSED);
        LimitReport { client_rates, clients_refused, most_refused, ..self.report }
    }
}

fn describe(rulebook: &Rulebook, event: &Event, claim: &Claim) -> RefusedClient {
    let parts = &rulebook.config().limits[claim.limit].key;
    // The request's head is gone by now.
    let needs_no_head =
        |part: &Attribute| part.is_address() || matches!(part, Attribute::Route | Attribute::Global);
    let key = if parts.iter().all(needs_no_head) {
        let headers = HeaderMap::new();
        let head = Head::blank(event.address, &headers);
        rulebook.limits()[claim.limit]
            .visible_key(&rulebook.attributes(&head, Some(event.route)), claim.client)
    } else {
        event.revealed.iter().find(|(limit, _)| *limit == claim.limit).map(|(_, key)| key.clone())
    };
    RefusedClient { key, fingerprint: claim.client.to_string(), address: event.address, refused: 0 }
}
