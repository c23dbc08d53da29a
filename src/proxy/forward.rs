//! Sends a request to its upstream, or answers in the place of one that fails.

use std::mem;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use http::{Request, Response, StatusCode};
use tokio::sync::oneshot;

use super::connection::Connection;
use super::feedback;
use super::view::{Forwarding, View};
use crate::admission::{Record, Reply, Reservation, TemplateValues};
use crate::client_body::ClientBody;
use crate::clock::{SECOND, micros};
use crate::config::{Config, Target};
use crate::measure::Transfer;
use crate::upstream::{Downstream, Error, ResponseBody};

/// A request that is ready for its upstream.
pub struct Outbound {
    pub request: Box<Request<ClientBody>>,
    pub connection: Rc<Connection>,
    /// The client's, behind any trusted proxies.
    pub address: IpAddr,
    pub route: usize,
    pub upstream: usize,
    pub transfer: Option<Rc<Transfer>>,
}

/// The upstream that was tried last, and what came of it.
type Sent = (usize, Result<Response<Box<ResponseBody>>, Error>);

/// Returns the upstream's response, or the reply that takes its place.
pub async fn forward(
    view: &Rc<View>,
    outbound: Outbound,
    values: &TemplateValues<'_>,
    reservation: &mut Reservation,
    record: &mut Record,
) -> Result<Response<Box<ResponseBody>>, Reply> {
    let began = record.line.is_some().then(Instant::now);
    let (upstream, result) = match reservation.holds_slot() {
        true => send_detached(view, outbound, reservation).await,
        false => send(view, outbound, &|| false).await,
    };
    let config = view.rulebook.config();
    let name = &config.upstreams[upstream].name;
    if let (Some(line), Some(began)) = (&mut record.line, began) {
        line.text("upstream", name);
        line.millis("upstream_ms", began.elapsed());
    }
    if matches!(result, Err(Error::Unreachable(_) | Error::AtCapacity | Error::BreakerOpen { .. })) {
        reservation.give_back_to_calendars(view.rulebook.limits());
    }
    result.map_err(|error| match (&error, fallback(config, upstream)) {
        (Error::BreakerOpen { wait, .. }, Some(Target::Respond(respond))) => {
            record.responded();
            Reply::default().substitute(respond, values, micros(*wait))
        }
        _ => {
            tracing::debug!(upstream = name, %error, "a request failed");
            record.failed(&error);
            failure(&error)
        }
    })
}

/// An upstream goes on working when a client hangs up, so its slot must stay taken. This sends from
/// a task of its own, which holds the reservation until the response's head even if this future is
/// dropped. What was not yet sent by then is not sent, and an upload that was cut is aborted.
async fn send_detached(view: &Rc<View>, outbound: Outbound, reservation: &mut Reservation) -> Sent {
    let (view, held, upstream) = (view.clone(), mem::take(reservation), outbound.upstream);
    let (sender, receiver) = oneshot::channel();
    tokio::task::spawn_local(async move {
        let stopwatches = held.time(&view.limiter, &view.rulebook.config().routes[outbound.route].name);
        let sent = send(&view, outbound, &|| sender.is_closed()).await;
        stopwatches.into_iter().for_each(|stopwatch| feedback::report(stopwatch, &sent.1));
        // If the client has left, this drops the response and frees the slot.
        let _ = sender.send(Box::new((sent, held)));
    });
    // The task is cancelled only when its worker stops.
    let Ok(returned) = receiver.await else { return (upstream, Err(Error::AtCapacity)) };
    let sent;
    (sent, *reservation) = *returned;
    sent
}

async fn send(view: &View, outbound: Outbound, has_left: &dyn Fn() -> bool) -> Sent {
    let Outbound { mut request, connection, address, route, mut upstream, transfer } = outbound;
    let config = view.rulebook.config();
    let Forwarding { pools, trailer_filter } = &view.way_in;
    let max_body = config.routes[route].max_body;
    // Fallbacks may name each other, so give up once every upstream could have been tried.
    let mut detours = 0..config.upstreams.len();
    loop {
        let downstream = Downstream {
            connection: &connection.upstream,
            address,
            config,
            has_left,
            transfer: transfer.as_ref(),
        };
        match pools[upstream].send(request, max_body, trailer_filter, downstream).await {
            Err(Error::BreakerOpen { request: unsent, .. })
                if let Some(&Target::Upstream(other)) = fallback(config, upstream)
                    && detours.next().is_some() =>
            {
                (request, upstream) = (unsent, other);
            }
            result => return (upstream, result),
        }
    }
}

fn fallback(config: &Config, upstream: usize) -> Option<&Target> {
    config.upstreams[upstream].circuit_breaker.as_ref()?.fallback.as_ref()
}

fn failure(error: &Error) -> Reply {
    let problem = |status| Reply::default().problem(status, &error.to_string());
    match error {
        Error::BadRequest => problem(StatusCode::BAD_REQUEST),
        Error::BodyStalled => problem(StatusCode::REQUEST_TIMEOUT),
        Error::BodyTooLarge => problem(StatusCode::PAYLOAD_TOO_LARGE),
        Error::AtCapacity => problem(StatusCode::SERVICE_UNAVAILABLE).retry_after(SECOND),
        Error::TimedOut => problem(StatusCode::GATEWAY_TIMEOUT),
        Error::BreakerOpen { wait, .. } => {
            problem(StatusCode::SERVICE_UNAVAILABLE).retry_after(micros(*wait))
        }
        // The text of any other error could name a server.
        _ => Reply::default().problem(StatusCode::BAD_GATEWAY, "the upstream did not answer"),
    }
}
