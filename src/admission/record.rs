//! What the operator learns of a request: its metrics and its line in the access log.

use std::fmt::Display;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use http::{HeaderName, StatusCode};

use super::attributes::{Attributes, Head};
use super::decision::{ClaimResult, Decision};
use super::labeller::VisibleKey;
use super::logged_headers::{self, MASK};
use super::recorder::Recorder;
use super::request_id::RequestId;
use super::rulebook::Rulebook;
use crate::clock::duration;
use crate::config::MAX_NAME_LENGTH;
use crate::limit::{self, Shed, Verdict};
use crate::measure::Used;
use crate::telemetry::access_log::Line;
use crate::telemetry::{NO_ROUTE, Outcome, RefusedClient};

/// nginx's status for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// It reports when dropped, so a request that is abandoned half-way is counted too.
pub struct Record {
    recorder: Rc<Recorder>,
    pub arrived: Instant,
    /// `None` with the access log off.
    pub line: Option<Line>,
    route: Option<usize>,
    /// `None` until the response's head.
    status: Option<StatusCode>,
    outcome: Outcome,
    used: Vec<Rc<Used>>,
}

impl Record {
    pub fn begin(recorder: Rc<Recorder>) -> Self {
        let arrived = Instant::now();
        let line = recorder.rulebook.config().access_log.is_some().then(|| recorder.sinks.log.begin(arrived));
        Self { recorder, arrived, line, route: None, status: None, outcome: Outcome::Error, used: Vec::new() }
    }

    pub fn rulebook(&self) -> &Rulebook {
        &self.recorder.rulebook
    }

    pub fn route(&self) -> Option<usize> {
        self.route
    }

    /// Logs what finds the request in other logs.
    pub fn identify(&mut self, head: &Head, id: &RequestId) {
        let Some(line) = &mut self.line else { return };
        let redaction = &self.recorder.rulebook.redaction;
        let id = String::from_utf8_lossy(id.get());
        line.text("request_id", if redaction.hides_header(&X_REQUEST_ID) { MASK } else { &id });
        let traceparent = head.headers.get(TRACEPARENT).filter(|_| !redaction.hides_header(&TRACEPARENT));
        if let Some(trace_id) = traceparent.and_then(|value| logged_headers::trace_id(value.to_str().ok()?)) {
            line.text("trace_id", trace_id);
        }
    }

    /// The lengths of the request's body and the response's, once the response has ended.
    pub fn sized(&mut self, bytes_in: u64, bytes_out: u64) {
        if let Some(line) = &mut self.line {
            line.number("bytes_in", bytes_in);
            line.number("bytes_out", bytes_out);
        }
    }

    /// Call it once the request's token has been read, so that its claims can be kept out of the log.
    pub fn routed(&mut self, route: Option<usize>, request: &Attributes) {
        self.route = route;
        let Some(line) = &mut self.line else { return };
        let redaction = &self.recorder.rulebook.redaction;
        line.address("ip", request.head.address);
        line.text("method", request.head.method.as_str());
        line.text("host", &redaction.host(request));
        line.text("path", &redaction.path(request));
        if let Some(route) = request.route {
            line.text("route", &route.name);
        }
        let names = self.recorder.rulebook.config().logged_headers.iter();
        line.texts(
            "headers",
            names.filter_map(|name| Some((name.as_str(), logged_headers::value(redaction, request, name)?))),
        );
    }

    /// In place of [`routed`](Self::routed) for one of Envoy's calls, which tells of no request.
    pub fn asked(&mut self, address: IpAddr, domain: &[u8]) {
        if let Some(line) = &mut self.line {
            line.address("ip", address);
            line.text("domain", &String::from_utf8_lossy(&domain[..domain.len().min(MAX_NAME_LENGTH)]));
        }
    }

    pub fn decided(&mut self, decision: &Decision, request: &Attributes) {
        self.decided_with(decision, &|limit, claim| limit.visible_key(request, claim.client));
    }

    /// The same where the claims have several sources, as each descriptor of a call is one.
    pub fn decided_with(&mut self, decision: &Decision, visible_key: &VisibleKey) {
        self.outcome = match decision.outcome() {
            limit::Outcome::Admitted => Outcome::Forwarded,
            limit::Outcome::Refused => Outcome::Limited,
            limit::Outcome::Unavailable | limit::Outcome::Busy => Outcome::Error,
        };
        self.count(decision, visible_key);
        if let Some(line) = &mut self.line {
            log(line, decision, visible_key);
        }
    }

    /// Where to keep what the request uses of a limit with a `measure`, starting from `amount`.
    pub fn measures(&mut self, limit: usize, amount: u64) -> Rc<Used> {
        let used = Rc::new(Used { limit, amount: amount.into(), meter: self.recorder.used_meter(limit) });
        self.used.push(used.clone());
        used
    }

    /// The answer is a `respond` from the configuration.
    pub fn responded(&mut self) {
        self.outcome = Outcome::Responded;
    }

    pub fn failed(&mut self, why: &dyn Display) {
        self.outcome = Outcome::Error;
        if let Some(line) = &mut self.line {
            line.text("error", &why.to_string());
        }
    }

    /// Call it at the response's head, and again if a gRPC status comes later.
    pub fn answered(&mut self, status: StatusCode) {
        if self.status.replace(status).is_none() {
            self.recorder.route_meter(self.route).time(self.arrived.elapsed());
        }
    }

    pub fn cut_by_upstream(&mut self, why: &dyn Display) {
        self.recorder.route_meter(self.route).events.cut_by_upstream.increment();
        self.outcome = Outcome::Error;
        self.log_cut("upstream", why);
    }

    /// Leaving is how a client ends an endless stream, so the outcome stays.
    pub fn cut_by_client(&mut self, why: &dyn Display) {
        self.recorder.route_meter(self.route).events.cut_by_client.increment();
        self.log_cut("client", why);
    }

    fn log_cut(&mut self, by: &'static str, why: &dyn Display) {
        if let Some(line) = &mut self.line {
            line.word("cut", by);
            line.text("error", &why.to_string());
        }
    }

    fn count(&self, decision: &Decision, visible_key: &VisibleKey) {
        let admitted = decision.outcome() == limit::Outcome::Admitted;
        let (mut delayed, mut shadow_refused) = (false, false);
        for result in decision.results() {
            let meter = self.recorder.limit_meter(result.claim.limit);
            self.recorder.sinks.labeller.note(result, visible_key, self.arrived);
            if result.reading.fell_back {
                meter.fallbacks.increment();
            }
            match result.reading.verdict {
                Verdict::Allowed if admitted => meter.allowed.increment(),
                Verdict::Delayed if admitted => {
                    meter.delayed.increment();
                    delayed |= !result.limit.config.policy.shadow;
                }
                Verdict::Refused if decision.outcome() == limit::Outcome::Refused => {
                    meter.refused.increment();
                    match result.shed() {
                        Some(Shed::NoSlot) => meter.shed_no_slot.increment(),
                        Some(Shed::MaxWait) => meter.shed_max_wait.increment(),
                        Some(Shed::QueueFull) => meter.shed_queue_full.increment(),
                        None => {}
                    }
                    self.count_refused_client(result, visible_key);
                }
                Verdict::ShadowRefused => {
                    meter.shadow_refused.increment();
                    shadow_refused |= admitted;
                    self.count_refused_client(result, visible_key);
                }
                // Something else stopped the request, and this limit was not charged.
                _ => {}
            }
        }
        let on_route = || &self.recorder.route_meter(self.route).events;
        if delayed {
            on_route().delayed.increment();
        }
        if shadow_refused {
            on_route().shadow_refused.increment();
        }
    }

    fn count_refused_client(&self, ClaimResult { limit, claim, .. }: ClaimResult, visible_key: &VisibleKey) {
        let route = self.route.map_or(NO_ROUTE, |route| &self.rulebook().config().routes[route].name);
        let name = limit.config.name.as_str();
        self.recorder.sinks.refusals.count(self.arrived, (name, route), claim.client, || RefusedClient {
            limit: name.into(),
            route: route.into(),
            client: claim.client,
            key: visible_key(limit, claim),
            plan: limit.plans[claim.plan].name.clone(),
            shadow: limit.config.policy.shadow,
            refusals: 1,
        });
    }
}

/// Logs the client under every limit, and the verdict of the limit that mattered most.
fn log(line: &mut Line, decision: &Decision, visible_key: &VisibleKey) {
    let tightest = decision.tightest();
    let with = |verdict| decision.results().find(|result| result.reading.verdict == verdict);
    let notable = tightest
        .filter(|result| result.reading.refuses())
        .or_else(|| with(Verdict::Refused))
        .or_else(|| with(Verdict::ShadowRefused))
        .or_else(|| with(Verdict::Delayed))
        .or(tightest)
        .or_else(|| decision.results().next());
    let Some(result @ ClaimResult { limit, claim, reading }) = notable else { return };
    let clients = decision.results().map(|each| (each.limit.config.name.as_str(), each.claim.client));
    let verdict = match reading.verdict {
        Verdict::Allowed => "allowed",
        Verdict::Delayed => "delayed",
        Verdict::Refused => "refused",
        Verdict::ShadowRefused => "shadow_refused",
    };
    line.fingerprints("clients", clients);
    line.text("limit", &limit.config.name);
    line.word("decision", verdict);
    line.fingerprint("client", claim.client);
    if limit.config.reveal_keys
        && let Some(key) = visible_key(limit, claim)
    {
        line.text("key", &key);
    }
    if let Some(why) = result.shed() {
        line.word("shed", why.into());
    }
    if let Some(precedence) = claim.precedence.filter(|_| limit.config.classes() > 1) {
        line.number("priority", u64::from(precedence.class) + 1);
    }
    if reading.verdict == Verdict::Delayed && !limit.config.policy.shadow {
        line.millis("queued_ms", duration(reading.wait));
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let sinks = &self.recorder.sinks;
        let (status, outcome) = match self.status {
            Some(status) => (status.as_u16(), self.outcome),
            None => {
                self.recorder.route_meter(self.route).time(self.arrived.elapsed());
                (CLIENT_LEFT, Outcome::Error)
            }
        };
        self.recorder.route_meter(self.route).count(status, outcome);
        if let Some(line) = &mut self.line {
            let limits = &self.recorder.rulebook.config().limits;
            let used = self.used.iter().map(|used| (&limits[used.limit], used.amount.get()));
            line.amounts("used", used.map(|(limit, amount)| (&*limit.name, amount, limit.measure.unit())));
            line.number("status", status.into());
            line.word("outcome", outcome.as_str());
            line.millis("duration_ms", self.arrived.elapsed());
            sinks.log.end(line);
        }
    }
}
