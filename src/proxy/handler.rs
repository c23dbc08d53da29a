//! One request's steps, from its head to its response.

use std::borrow::Cow;
use std::convert::Infallible;
use std::mem;
use std::rc::Rc;

use http::{Request, Response};
use http_body::Body as _;

use super::connection::Connection;
use super::forward::{Outbound, forward};
use super::headers;
use super::measurement::Measurement;
use super::quota;
use super::response::{Answer, Body, finish};
use super::to_https;
use super::view::View;
use crate::admission::{
    Action, Head, Record, Rejection, Reply, ReplyFormat, RequestId, Reservation, Routed, TemplateValues,
};
use crate::client_body::ClientBody;
use crate::config::{Route, Target};
use crate::limit::{Caller, Outcome};

/// The request is boxed, so that this future holds a pointer to it and is quick to make.
#[inline]
pub async fn handle(
    view: Rc<View>,
    connection: Rc<Connection>,
    mut request: Box<Request<ClientBody>>,
) -> Result<Response<Body>, Infallible> {
    let (config, mut record) = (view.rulebook.config(), Record::begin(view.recorder.clone()));
    let arrival = view.rulebook.header_filter.apply(request.headers_mut(), connection.peer);
    let format = ReplyFormat::of(&request, arrival.grpc, &config.cors_origins);
    let head = Head::new(&request, arrival.host.as_ref(), arrival.address);
    let head = Head { tls: connection.tls, port: config.listen[connection.listener].address.port(), ..head };
    let request_id = RequestId::new(head.headers, connection.peer, &config.clients);
    record.identify(&head, &request_id);

    if config.listen[connection.listener].redirect_to_https
        && let Some(reply) = to_https::redirect(config, &head)
    {
        record.routed(None, &view.rulebook.attributes(&head, None));
        record.responded();
        let (answer, values) = (Answer::Own(reply), TemplateValues::default());
        return Ok(finish(&view, answer, None, &format, &values, Reservation::default(), record));
    }

    let mut attributes = view.rulebook.attributes(&head, None);
    let routed = view.inspector.route(&mut attributes, Some(request.body()), &mut record).await;
    // The path is kept only if it differs from the one that was sent.
    let routed = routed.and_then(|Routed { route, path }| {
        fits(&config.routes[route], request.body())?;
        Ok((route, if let Cow::Owned(path) = path { Some(path) } else { None }))
    });
    let caller = Caller { address: Some(head.address), arrived: record.arrived.into() };
    let mut decided = match &routed {
        Ok(_) => view.inspector.decide(&view.limiter, &attributes, Some(request.body()), caller).await,
        Err(why) => Err(why.clone()),
    };
    let placeholders = record.route().map_or(&[][..], |route| &config.routes[route].placeholders);
    let values = TemplateValues::read(placeholders, &attributes, &request_id);
    let ((route, resolved_path), decision) = match (routed, &mut decided) {
        (Ok(routed), Ok(decision)) => (routed, decision),
        (Err(ref why), _) | (_, &mut Err(ref why)) => {
            record.failed(why);
            drop(attributes);
            let answer = turn_away(&mut request, &format, |reply| reply.rejection(why));
            return Ok(finish(&view, answer, None, &format, &values, Reservation::default(), record));
        }
    };
    record.decided(decision, &attributes);
    let (mut reservation, mut measurement) = (Reservation::default(), None);
    if decision.outcome() == Outcome::Admitted {
        reservation = decision.take_reservation();
        measurement = Measurement::begin(&view, &reservation, &attributes, &mut record);
    }
    drop(attributes);

    let mut answer = match (decision.action(), &config.routes[route].target) {
        (Action::TurnAway, _) => {
            turn_away(&mut request, &format, |reply| view.responder.turn_away_with(decision, &values, reply))
        }
        // A reload has taken this listener away, or made it decide, and it serves on for now.
        (Action::Admit, Target::Asker) => {
            let why = "this route has no upstream";
            record.failed(&why);
            Answer::Own(Reply::default().problem(http::StatusCode::BAD_GATEWAY, why))
        }
        (Action::Admit, Target::Respond(respond)) => {
            record.responded();
            Answer::Own(Reply::default().configured(respond, &values))
        }
        (Action::Admit, Target::Quota(told)) => {
            record.responded();
            Answer::Own(match format.preflight(&request) {
                Some(approval) => approval,
                None => Box::pin(quota::answer(&view, &head, told, &mut record)).await,
            })
        }
        (Action::Admit, &Target::Upstream(upstream)) | (Action::Divert(upstream), _) => {
            let address = arrival.address;
            let origin = headers::prepare_request(
                &mut request,
                resolved_path,
                arrival,
                &connection,
                &config.routes[route],
                &values,
            );
            let transfer = measurement.as_ref().and_then(|it| it.prepare_request(request.headers_mut()));
            let outbound = Outbound { request, connection, address, route, upstream, transfer };
            match forward(&view, outbound, &values, &mut reservation, &mut record).await {
                Ok(response) => Answer::Upstream(response, origin, None),
                Err(reply) => Answer::Own(reply),
            }
        }
    };
    if let Some(measurement) = measurement {
        answer.measure(measurement, decision, &mut reservation, view.rulebook.limits());
    }
    Ok(finish(&view, answer, Some(decision), &format, &values, reservation, record))
}

/// A body that is known to be too large is refused before it costs the client anything.
fn fits(route: &Route, body: &ClientBody) -> Result<(), Rejection> {
    match route.max_body {
        Some(most) if body.size_hint().lower() > most => Err(Rejection::BodyTooLarge(most)),
        _ => Ok(()),
    }
}

/// A preflight is approved instead, since a browser would not let its page read the refusal.
fn turn_away(
    request: &mut Request<ClientBody>,
    format: &ReplyFormat,
    fill: impl FnOnce(Reply) -> Reply,
) -> Answer {
    let approval = format.preflight(request);
    // The request's header map has room already, and hyper uses it again for the next request.
    Answer::Own(approval.unwrap_or_else(|| fill(Reply::reusing(mem::take(request.headers_mut())))))
}
