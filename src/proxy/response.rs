//! Makes the client's response, from an upstream's or from a reply of ours.

use std::mem;

use http::{Response, StatusCode};

use super::headers;
use super::measurement::Measurement;
use super::redirect::{self, Origin};
use super::relay::{Awaits, Relay};
use super::view::View;
use crate::admission::{CompiledLimit, Decision, Record, Reply, ReplyFormat, Reservation, TemplateValues};
use crate::grpc;
use crate::upstream::{self, ResponseBody};

pub type Body = crate::body::Body<Box<Relay>>;

pub enum Answer {
    Upstream(Response<Box<ResponseBody>>, Origin, Option<Box<Measurement>>),
    Own(Reply),
}

impl Answer {
    /// Settles what the head shows. An upstream's body takes `measurement` along.
    pub fn measure(
        &mut self,
        mut measurement: Box<Measurement>,
        decision: &mut Decision,
        reservation: &mut Reservation,
        limits: &[CompiledLimit],
    ) {
        let (status, headers) = match &*self {
            Self::Upstream(response, ..) => (response.status(), response.headers()),
            Self::Own(reply) => (reply.status(), reply.response().headers()),
        };
        for (limit, amount) in measurement.answered(status, headers, reservation, limits) {
            decision.settled(limit, amount);
        }
        match self {
            Self::Upstream(.., place) => *place = Some(measurement),
            Self::Own(reply) => {
                measurement.read_own_body(reply.response().body());
                measurement.end(reservation, limits);
            }
        }
    }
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
            let is_llm = record.route().is_some_and(|route| view.rulebook.counts_llm_tokens(route));
            let response = format.render(if is_llm { reply.for_llm_sdks() } else { reply });
            record.sized(0, response.body().len() as u64);
            (response.map(|body| Body::from(body).holding(reservation)), true)
        }
        Answer::Upstream(mut response, origin, measurement) => {
            if let Some(route) = route {
                redirect::replace(response.headers_mut(), route, values);
            }
            let (response, status) = relay(response, &origin, format, reservation, measurement, record);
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
    measurement: Option<Box<Measurement>>,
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
        let transfer = measurement.as_ref().and_then(|it| it.transfer.clone());
        upstream::tunnel(response.body_mut(), transfer, mem::take(&mut reservation));
    }
    (response.map(|body| Body::passed(Relay::new(body, record, reservation, measurement, awaits))), status)
}
