//! Follows one request for its limits that have a `measure`, and settles them at what it used.

use std::rc::Rc;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::Frame;

use super::view::View;
use crate::admission::{Attributes, CompiledLimit, Record, Reservation};
use crate::config::{MAX_PERMITS, Measure};
use crate::measure::{Transfer, UsageReader, Used};

/// If it is dropped before the response's head, the reservations stand, as the upstream may be at work.
#[derive(Default)]
pub struct Measurement {
    /// The limits whose reservations are still out, each with the most that it charges.
    open: Vec<(Rc<Used>, u64)>,
    pub transfer: Option<Rc<Transfer>>,
    /// Under `llm_tokens`, the estimate of the request's input.
    input_tokens: Option<u64>,
    /// `None` if the response cannot be read.
    reader: Option<UsageReader>,
    status: StatusCode,
}

impl Measurement {
    /// `None` if none of the request's limits has a `measure`.
    #[inline]
    pub fn begin(
        view: &View,
        reservation: &Reservation,
        request: &Attributes,
        record: &mut Record,
    ) -> Option<Box<Self>> {
        let limits = view.rulebook.limits();
        let is_measured = reservation.claims().any(|claim| !limits[claim.limit].config.measure.is_requests());
        is_measured.then(|| Self::new(view, reservation, request, record))
    }

    fn new(view: &View, reservation: &Reservation, request: &Attributes, record: &mut Record) -> Box<Self> {
        let mut this = Box::<Self>::default();
        let (mut transfer, mut last_limit) = (None::<Transfer>, None);
        for claim in reservation.claims() {
            let limits = view.rulebook.limits();
            // A limit has a claim for each of the request's keys, and is reported once.
            let is_first = last_limit.replace(claim.limit) != Some(claim.limit);
            let claim_on_rule = claim.with_rule(limits);
            match limits[claim.limit].config.measure {
                Measure::Requests => {}
                Measure::Bytes => {
                    let used = is_first.then(|| record.measures(claim.limit, 0));
                    transfer.get_or_insert_default().charge_to(view.limiter.flow(claim_on_rule), used);
                }
                _ if !is_first => {}
                ref measure => {
                    this.open
                        .push((record.measures(claim.limit, claim.cost), claim_on_rule.rule.most_charged()));
                    if let Measure::LlmTokens { .. } = measure {
                        this.input_tokens = request.token_estimate().ok().map(|estimate| estimate.input());
                    }
                }
            }
        }
        this.transfer = transfer.map(Rc::new);
        this
    }

    /// Returns what the request's body counts towards.
    pub fn prepare_request(&self, headers: &mut HeaderMap) -> Option<Rc<Transfer>> {
        // Usage cannot be read from a compressed response.
        if self.input_tokens.is_some() {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        self.transfer.clone()
    }

    /// Takes the response's head, and returns the limits that it settles, each with its amount.
    pub fn answered(
        &mut self,
        status: StatusCode,
        headers: &HeaderMap,
        reservation: &mut Reservation,
        limits: &[CompiledLimit],
    ) -> Vec<(usize, u64)> {
        self.status = status;
        // A calendar has been given back its reservation if the request reached no upstream.
        self.open
            .extract_if(.., |(used, _)| !reservation.is_open(used.limit))
            .for_each(|(used, _)| used.amount.set(0));
        let is_encoded = headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
        if self.input_tokens.is_some() && !is_encoded && status != StatusCode::SWITCHING_PROTOCOLS {
            let is_text =
                headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
            self.reader = Some(if is_text { UsageReader::of_plain_text() } else { UsageReader::default() });
        }
        self.read_fields(headers, reservation, limits)
    }

    /// Settles the limits whose cost is among these headers or trailers.
    fn read_fields(
        &mut self,
        fields: &HeaderMap,
        reservation: &mut Reservation,
        limits: &[CompiledLimit],
    ) -> Vec<(usize, u64)> {
        self.settle(reservation, limits, |measure| match measure {
            Measure::Header { name, .. } => reported_cost(fields, name),
            _ => None,
        })
    }

    pub fn read_frame(
        &mut self,
        frame: &Frame<Bytes>,
        reservation: &mut Reservation,
        limits: &[CompiledLimit],
    ) {
        if let Some(data) = frame.data_ref() {
            self.read_data(data);
        } else if let Some(trailers) = frame.trailers_ref() {
            self.read_fields(trailers, reservation, limits);
        }
    }

    fn read_data(&mut self, data: &[u8]) {
        if let Some(reader) = &mut self.reader {
            reader.feed(data);
        }
    }

    /// For a body of our own, which passes no meter.
    pub fn read_own_body(&mut self, body: &[u8]) {
        self.read_data(body);
        self.transfer.iter().for_each(|transfer| transfer.add(body.len() as u64));
    }

    /// The response has ended, or was cut. A reservation whose cost is still not known stands.
    pub fn end(mut self, reservation: &mut Reservation, limits: &[CompiledLimit]) {
        let is_error = self.status.as_u16() >= 400;
        let tokens = match (&mut self.reader, self.input_tokens) {
            (Some(reader), Some(input)) => Some(reader.finish(input, is_error)),
            _ => is_error.then_some(0),
        };
        self.settle(reservation, limits, |measure| {
            tokens.filter(|_| matches!(measure, Measure::LlmTokens { .. }))
        });
    }

    fn settle(
        &mut self,
        reservation: &mut Reservation,
        limits: &[CompiledLimit],
        amount_by: impl Fn(&Measure) -> Option<u64>,
    ) -> Vec<(usize, u64)> {
        let mut settled = Vec::new();
        self.open.retain(|(used, most)| {
            let limit = &limits[used.limit];
            let amount =
                if limit.counts(self.status.as_u16()) { amount_by(&limit.config.measure) } else { Some(0) };
            let Some(amount) = amount.map(|amount| amount.min(*most)) else { return true };
            used.amount.set(amount);
            reservation.settle_at(used.limit, amount);
            settled.push((used.limit, amount));
            false
        });
        settled
    }
}

/// The largest, if the field is there several times.
fn reported_cost(fields: &HeaderMap, name: &HeaderName) -> Option<u64> {
    let numbers = fields.get_all(name).iter().filter_map(|value| value.to_str().ok()?.trim().parse().ok());
    numbers.filter(|&cost| cost <= MAX_PERMITS).max()
}
