//! Sends a request to its upstream, or answers in the place of one that fails.

use std::time::Instant;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use super::view::View;
use crate::admission::{Record, Reply};
use crate::clock::micros;
use crate::config::{Route, Target};
use crate::telemetry::Outcome;
use crate::upstream::{Downstream, Error, ResponseBody};

pub enum Answer {
    Upstream(Response<Box<ResponseBody>>),
    Own(Reply),
}

/// Returns `outcome` with an upstream's response, and another with a reply of ours.
pub async fn forward(
    view: &View,
    mut request: Box<Request<Incoming>>,
    downstream: Downstream<'_>,
    route: &Route,
    mut upstream: usize,
    outcome: Outcome,
    record: &mut Record,
) -> (Answer, Outcome) {
    let upstreams = &view.rulebook.config().upstreams;
    let sent = record.line.is_some().then(Instant::now);
    let fallback = |upstream: usize| upstreams[upstream].circuit_breaker.as_ref()?.fallback.as_ref();
    // Fallbacks may name each other, so give up once every upstream could have been tried.
    let mut detours = 0..upstreams.len();
    let result = loop {
        let result =
            view.pools[upstream].send(*request, route.max_body, &view.trailer_filter, downstream).await;
        match (result, fallback(upstream)) {
            (Err(Error::BreakerOpen { request: unsent, .. }), Some(&Target::Upstream(other)))
                if detours.next().is_some() =>
            {
                (request, upstream) = (unsent, other);
            }
            (result, _) => break result,
        }
    };

    let name = &upstreams[upstream].name;
    if let (Some(line), Some(sent)) = (&mut record.line, sent) {
        line.text("upstream", name);
        line.millis("upstream_ms", sent.elapsed());
    }
    match (result, fallback(upstream)) {
        (Ok(response), _) => (Answer::Upstream(response), outcome),
        (Err(Error::BreakerOpen { wait, .. }), Some(Target::Respond(respond))) => {
            (Answer::Own(Reply::default().substitute(respond, micros(wait))), Outcome::Responded)
        }
        (Err(error), _) => {
            tracing::debug!(upstream = name, %error, "a request failed");
            record.failed(&error);
            (Answer::Own(failure(&error)), Outcome::Error)
        }
    }
}

fn failure(error: &Error) -> Reply {
    let problem = |status| Reply::default().problem(status, &error.to_string());
    match error {
        Error::BadRequest => problem(StatusCode::BAD_REQUEST),
        Error::BodyStalled => problem(StatusCode::REQUEST_TIMEOUT),
        Error::BodyTooLarge => problem(StatusCode::PAYLOAD_TOO_LARGE),
        Error::TimedOut => problem(StatusCode::GATEWAY_TIMEOUT),
        Error::BreakerOpen { wait, .. } => {
            problem(StatusCode::SERVICE_UNAVAILABLE).retry_after(micros(*wait))
        }
        // The text of any other error could name a server.
        _ => Reply::default().problem(StatusCode::BAD_GATEWAY, "the upstream did not answer"),
    }
}
