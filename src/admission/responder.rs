//! Tells a client of a decision: the reply that turns it away, and the quota headers.

use std::sync::OnceLock;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::json;
use smallvec::SmallVec;

use super::decision::{ClaimResult, Decision};
use super::quota::{Quota, write_ietf};
use super::reply::Reply;
use super::template::TemplateValues;
use crate::clock::SECOND;
use crate::config::{RateLimitHeaders, Target};
use crate::limit::Outcome;

/// Responses clone what it holds, so each worker has its own and shares no reference count.
pub struct Responder {
    style: RateLimitHeaders,
    /// For each limit, made on first use.
    texts: Vec<OnceLock<Texts>>,
}

struct Texts {
    /// The body of a refusal by this limit alone.
    refusal: Bytes,
    /// One for each plan.
    quotas: Vec<Quota>,
}

impl Responder {
    pub fn new(style: RateLimitHeaders, limits: usize) -> Self {
        Self { style, texts: (0..limits).map(|_| OnceLock::new()).collect() }
    }

    /// Fills in `reply` for a request that `decision` turns away.
    pub fn turn_away(&self, decision: &Decision, reply: Reply) -> Reply {
        self.turn_away_with(decision, &TemplateValues::default(), reply)
    }

    /// The same on a route, where `on_limit` may hold templates.
    pub fn turn_away_with(&self, decision: &Decision, values: &TemplateValues, reply: Reply) -> Reply {
        let detail = match decision.outcome() {
            Outcome::Unavailable => "the rate limit store is not answering",
            Outcome::Busy => "too many rate limit checks are waiting",
            Outcome::Admitted | Outcome::Refused => {
                return self.refusal(decision, decision.on_limit(), values, reply);
            }
        };
        reply.problem(StatusCode::SERVICE_UNAVAILABLE, detail).retry_after(SECOND)
    }

    /// The same for a proxy that would take any success for an admission, such as an `on_limit` of 200.
    pub fn turn_away_plainly(&self, decision: &Decision, values: &TemplateValues) -> Reply {
        let reply = self.turn_away_with(decision, values, Reply::default());
        if reply.status().is_success() {
            self.refusal(decision, None, values, Reply::default())
        } else {
            reply
        }
    }

    fn refusal(
        &self,
        decision: &Decision,
        on_limit: Option<&Target>,
        values: &TemplateValues,
        reply: Reply,
    ) -> Reply {
        let refusals: SmallVec<[_; 2]> = decision.refusals().collect();
        let wait = refusals.iter().map(|refusal| refusal.reading.wait).max().unwrap_or_default();
        let body = match (on_limit, &refusals[..]) {
            (Some(Target::Respond(respond)), _) => return reply.substitute(respond, values, wait),
            _ if refusals.iter().all(ClaimResult::is_adaptive) => {
                return reply
                    .problem(StatusCode::SERVICE_UNAVAILABLE, "the service is overloaded")
                    .retry_after(wait);
            }
            (_, [only]) => self.texts(only).refusal.clone(),
            (_, several) => refusal_body(several.iter().map(|each| each.limit.config.name.as_str())),
        };
        reply.document(StatusCode::TOO_MANY_REQUESTS, body).retry_after(wait)
    }

    /// Adds the figures of the limit that is nearest to refusing, and those that other limits send beside it,
    /// unless the store gave none.
    pub fn write_quota(&self, decision: &Decision, headers: &mut HeaderMap) {
        if !matches!(decision.outcome(), Outcome::Admitted | Outcome::Refused) {
            return;
        }
        let tightest = decision.tightest();
        if let Some(tightest) = tightest.filter(|_| self.style.x_ratelimit) {
            self.quota(&tightest).write_standard(tightest.reading, headers);
        }
        if let Some(tightest) = tightest.filter(|_| self.style.ietf) {
            let is_other =
                |it: &ClaimResult| it.claim.limit != tightest.claim.limit && it.is_clients_budget();
            let all = [tightest].into_iter().chain(decision.results().filter(is_other));
            write_ietf(all.map(|result| (self.quota(&result), result.reading)), headers);
        }
        for result in decision.results() {
            let own @ Some(names) = &result.limit.config.headers else { continue };
            // Where limits share a prefix, the one with the least left speaks.
            let is_tighter = |it: ClaimResult| {
                it.limit.config.headers == *own && it.reading.remaining < result.reading.remaining
            };
            if !decision.results().any(is_tighter) {
                self.quota(&result).write_own(names, result.reading, headers);
            }
        }
    }

    fn quota(&self, result: &ClaimResult) -> &Quota {
        &self.texts(result).quotas[result.claim.plan]
    }

    fn texts(&self, result: &ClaimResult) -> &Texts {
        let (name, plans) = (&result.limit.config.name, &result.limit.plans);
        self.texts[result.claim.limit].get_or_init(|| Texts {
            refusal: refusal_body([name.as_str()]),
            quotas: plans
                .iter()
                .map(|plan| Quota::new(name, &plan.rule, &result.limit.config.measure))
                .collect(),
        })
    }
}

fn refusal_body<'a>(limits: impl IntoIterator<Item = &'a str>) -> Bytes {
    let problem = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "violated-policies": Vec::from_iter(limits),
    });
    format!("{problem}\n").into()
}
