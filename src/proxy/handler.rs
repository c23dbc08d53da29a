//! One request, from its head to its response.

use std::borrow::Cow;
use std::convert::Infallible;
use std::mem;
use std::rc::Rc;

use http::{Request, Response, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;

use super::connection::Connection;
use super::forward::{self, Answer};
use super::headers;
use super::view::View;
use crate::admission::{Action, Decision, Head, Record, Rejection, Reply, ReplyFormat, Routed};
use crate::config::Target;
use crate::limit::{self, Caller};
use crate::telemetry::Outcome;
use crate::upstream::{self, Downstream, ResponseBody};

pub type Body = crate::body::Body<Box<ResponseBody>>;

/// The request is boxed, so that this future holds a pointer to it and stays quick to move.
pub async fn handle(
    view: Rc<View>,
    connection: Rc<Connection>,
    mut request: Box<Request<Incoming>>,
    mut record: Record,
) -> Result<Response<Body>, Infallible> {
    let (rulebook, config) = (&view.rulebook, view.rulebook.config());
    let arrival = rulebook.header_filter.apply(request.headers_mut(), connection.peer);
    let format = ReplyFormat::of(&request, arrival.grpc, &config.cors_origins);
    let head = Head::new(&request, arrival.host.as_ref(), arrival.address);

    let (route, resolved_path) = match rulebook.route(&head) {
        Ok(Routed { route, path: Cow::Owned(resolved) }) => (route, Some(resolved)),
        Ok(Routed { route, .. }) => (route, None),
        Err(why) => {
            record.routed(None, &rulebook.attributes(&head, None));
            return Ok(reject(&why, &mut request, &format, record));
        }
    };
    let decided = decide(&view, &head, route, request.body().size_hint().lower(), &mut record).await;
    let route = &config.routes[route];
    let mut response = match decided {
        Err(why) => reject(&why, &mut request, &format, record),
        Ok(mut decision) => {
            let outcome = match decision.outcome() {
                limit::Outcome::Admitted => Outcome::Forwarded,
                limit::Outcome::Refused => Outcome::Limited,
                limit::Outcome::Unavailable | limit::Outcome::Busy => Outcome::Error,
            };
            let mut reservation = decision.take_reservation();
            let (answer, outcome) = match (decision.action(), &route.target) {
                (Action::TurnAway, _) => {
                    let fill = |reply| view.responder.turn_away(&decision, reply);
                    (Answer::Own(turn_away(&mut request, &format, fill)), outcome)
                }
                (Action::Admit, Target::Respond(respond)) => {
                    (Answer::Own(Reply::default().configured(respond)), Outcome::Responded)
                }
                (Action::Admit, &Target::Upstream(upstream)) | (Action::Divert(upstream), _) => {
                    let (address, has_left) = (arrival.address, &|| false);
                    let downstream =
                        Downstream { connection: &connection.upstream, address, config, has_left };
                    headers::prepare_request(&mut request, resolved_path, arrival, &connection, route);
                    forward::forward(&view, request, downstream, route, upstream, outcome, &mut record).await
                }
            };
            let mut response = match answer {
                Answer::Own(reply) => {
                    reservation.settle(rulebook.limits(), reply.status().as_u16());
                    own(reply, outcome, &format, record).map(|body| body.holding(reservation))
                }
                Answer::Upstream(mut response) => {
                    headers::prepare_response(&mut response);
                    reservation.settle(rulebook.limits(), response.status().as_u16());
                    record.answered(response.status().as_u16(), outcome);
                    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                        upstream::tunnel(response.body_mut(), mem::take(&mut reservation));
                    }
                    response.map(|body| Body::passed(body).holding(reservation))
                }
            };
            view.responder.write_quota(&decision, response.headers_mut());
            response
        }
    };
    headers::edit(&route.response_headers, response.headers_mut());
    Ok(response)
}

/// Asks the limits of `route`, and records what they said.
async fn decide<'a>(
    view: &'a View,
    head: &Head<'_>,
    route: usize,
    declared_length: u64,
    record: &mut Record,
) -> Result<Decision<'a>, Rejection> {
    let rulebook = &view.rulebook;
    let attributes = rulebook.attributes(head, Some(route));
    record.routed(Some(route), &attributes);
    // A body that is known to be too large is refused before it costs the client anything.
    if let Some(most) = rulebook.config().routes[route].max_body.filter(|&most| declared_length > most) {
        return Err(Rejection::BodyTooLarge(most));
    }
    let caller = Caller { address: Some(head.address), arrived: record.arrived.into() };
    let claims = rulebook.claims(&attributes)?;
    let decision = Decision::ask(&view.limiter, rulebook.limits(), claims, caller).await;
    record.decided(&decision, &attributes);
    Ok(decision)
}

fn reject(
    why: &Rejection,
    request: &mut Request<Incoming>,
    format: &ReplyFormat,
    mut record: Record,
) -> Response<Body> {
    record.failed(why);
    own(turn_away(request, format, |reply| reply.rejection(why)), Outcome::Error, format, record)
}

/// A preflight is approved instead, since a browser would not let its page read the refusal.
fn turn_away(
    request: &mut Request<Incoming>,
    format: &ReplyFormat,
    fill: impl FnOnce(Reply) -> Reply,
) -> Reply {
    // The request's header map has room already, and hyper uses it again for the next request.
    format.preflight(request).unwrap_or_else(|| fill(Reply::reusing(mem::take(request.headers_mut()))))
}

fn own(reply: Reply, outcome: Outcome, format: &ReplyFormat, mut record: Record) -> Response<Body> {
    record.answered(reply.status().as_u16(), outcome);
    format.render(reply).map(Body::from)
}
