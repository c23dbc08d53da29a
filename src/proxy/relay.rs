//! An upstream's response body on its way to the client.
//!
//! How a request went is not known at the response's head: a stream can be cut, and a gRPC call
//! gives its status last. So the request's record and reservation stay with the body to its end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body, Frame, SizeHint};

use super::headers::is_internal;
use super::measurement::Measurement;
use crate::admission::{Record, Reservation};
use crate::grpc;
use crate::measure::MeteredBody;
use crate::upstream::{Error, ResponseBody};

/// Dropping it frees the request's slots, and counts and logs the request.
pub struct Relay {
    body: MeteredBody<Box<ResponseBody>>,
    record: Record,
    reservation: Reservation,
    measurement: Option<Box<Measurement>>,
    awaits: Awaits,
    bytes_out: u64,
}

/// What a response has yet to deliver.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaits {
    Nothing,
    Body,
    /// The body, and then a status that settles the reservation.
    GrpcStatus,
}

impl Relay {
    pub fn new(
        body: Box<ResponseBody>,
        record: Record,
        reservation: Reservation,
        measurement: Option<Box<Measurement>>,
        awaits: Awaits,
    ) -> Box<Self> {
        let body = MeteredBody::new(body, measurement.as_ref().and_then(|it| it.transfer.as_ref()));
        Box::new(Self { body, record, reservation, measurement, bytes_out: 0, awaits })
    }

    fn end(&mut self, grpc_status: impl FnOnce() -> Option<StatusCode>) {
        if std::mem::replace(&mut self.awaits, Awaits::Nothing) == Awaits::GrpcStatus {
            let status = grpc_status().unwrap_or(StatusCode::OK);
            self.record.answered(status);
            self.reservation.settle(self.record.rulebook().limits(), status.as_u16());
        }
    }

    /// With no status to go by, a charge that is not settled yet stands.
    fn cut(&mut self, error: &Error) {
        self.awaits = Awaits::Nothing;
        match error.is_clients_fault() {
            true => self.record.cut_by_client(error),
            false => self.record.cut_by_upstream(error),
        }
    }
}

impl Body for Relay {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        let mut frame = ready!(Pin::new(&mut this.body).poll_frame(cx));
        match &mut frame {
            _ if this.awaits == Awaits::Nothing => {}
            Some(Ok(frame)) => {
                this.bytes_out += frame.data_ref().map_or(0, Bytes::len) as u64;
                if let Some(trailers) = frame.trailers_mut() {
                    trailers.retain(|name, _| !is_internal(name.as_str()));
                    this.end(|| grpc::http_status(trailers));
                }
                if let Some(measurement) = &mut this.measurement {
                    measurement.read_frame(frame, &mut this.reservation, this.record.rulebook().limits());
                }
            }
            Some(Err(error)) => this.cut(error),
            None => this.end(|| None),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.record.sized(self.body.get_ref().bytes_uploaded(), self.bytes_out);
        // hyper does not poll past the last byte of a body whose length it knows.
        let has_all_bytes = || self.body.size_hint().exact() == Some(0);
        match self.awaits {
            Awaits::Nothing => {}
            Awaits::Body if has_all_bytes() => {}
            _ if self.body.is_end_stream() => self.end(|| None),
            _ => self.record.cut_by_client(&"the client left before the response ended"),
        }
        if let Some(measurement) = self.measurement.take() {
            measurement.end(&mut self.reservation, self.record.rulebook().limits());
        }
    }
}
