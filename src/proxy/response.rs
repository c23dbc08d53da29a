//! Makes the client's response, from an upstream's or from a reply of ours.

use std::mem;

use http::{Response, StatusCode};

use super::headers;
use super::redirect::{self, Origin};
use super::relay::{Awaits, Relay};
use super::view::View;
use crate::admission::{Decision, Record, Reply, ReplyFormat, Reservation, TemplateValues};
use crate::grpc;
use crate::upstream::{self, ResponseBody};

pub type Body = crate::body::Body<Box<Relay>>;

pub enum Answer {
    Upstream(Response<Box<ResponseBody>>, Origin),
    Own(Reply),
}

/// `decision` is `None` for a request that was rejected before any limit was asked.
pub fn finish(
    view: &View,
    answer: Answer,
    decision: Option<&Decision>,
    format: &ReplyFormat,
    values: &TemplateValues,
    mut reservation: Reservation,
    mut record: Record,
) -> Response<Body> {
    let route = record.route().map(|route| &view.rulebook.config().routes[route]);
    let (mut response, shows_quota) = match answer {
        Answer::Own(reply) => {
            record.answered(reply.status());
            reservation.settle(view.rulebook.limits(), reply.status().as_u16());
            let response = format.render(reply);
            record.sized(0, response.body().len() as u64);
            (response.map(|body| Body::from(body).holding(reservation)), true)
        }
        Answer::Upstream(mut response, origin) => {
            if let Some(route) = route {
                redirect::replace(response.headers_mut(), route, values);
            }
            let (response, status) = relay(response, &origin, format, reservation, record);
            // Our figures would tell a client that the upstream has refused that it has plenty left.
            (response, status != StatusCode::TOO_MANY_REQUESTS)
        }
    };
    if let Some(decision) = decision.filter(|_| shows_quota) {
        view.responder.write_quota(decision, response.headers_mut());
    }
    if let Some(route) = route {
        values.edit_response(&route.response_headers, response.status(), response.headers_mut());
    }
    response
}

/// Also returns the status that the response's head stands for.
fn relay(
    mut response: Response<Box<ResponseBody>>,
    origin: &Origin,
    format: &ReplyFormat,
    mut reservation: Reservation,
    mut record: Record,
) -> (Response<Body>, StatusCode) {
    let is_grpc = headers::prepare_response(&mut response, origin);
    let (status, awaits) = match response.status() {
        status @ (StatusCode::SWITCHING_PROTOCOLS | StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) => {
            (status, Awaits::Nothing)
        }
        status if format.head_only => (status, Awaits::Nothing),
        StatusCode::OK if is_grpc => match grpc::http_status(response.headers()) {
            Some(status) => (status, Awaits::Body),
            None => (StatusCode::OK, Awaits::GrpcStatus),
        },
        status => (status, Awaits::Body),
    };
    record.answered(status);
    if awaits != Awaits::GrpcStatus {
        reservation.settle(record.rulebook().limits(), status.as_u16());
    }
    if status == StatusCode::SWITCHING_PROTOCOLS {
        upstream::tunnel(response.body_mut(), mem::take(&mut reservation));
    }
    (response.map(|body| Body::passed(Relay::new(body, record, reservation, awaits))), status)
}
