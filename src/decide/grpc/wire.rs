//! gRPC's framing over HTTP/2: messages, statuses and deadlines.

use std::borrow::Cow;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::Message;

use crate::decide::body::Body;

/// Envoy copies a client's headers into a call, and by default lets the request pass if the call
/// fails. So this is far above the 60 KiB of headers that it takes.
const MAX_MESSAGE_MIB: usize = 1;
/// A flag for compression, then the length.
const PREFIX_BYTES: usize = 5;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const STATUS: HeaderName = HeaderName::from_static("grpc-status");

#[derive(Clone, Copy, Debug)]
pub enum Code {
    Cancelled = 1,
    InvalidArgument = 3,
    NotFound = 5,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
}

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Status {
    code: Code,
    message: Cow<'static, str>,
}

impl Status {
    pub fn new(code: Code, message: impl Into<Cow<'static, str>>) -> Self {
        Self { code, message: message.into() }
    }

    fn fields(&self) -> HeaderMap {
        let message = utf8_percent_encode(&self.message, ESCAPED).to_string();
        let mut fields = HeaderMap::from_iter([(STATUS, (self.code as u16).into())]);
        fields.extend(message.try_into().ok().map(|text| (HeaderName::from_static("grpc-message"), text)));
        fields
    }

    /// What it counts as in metrics and the log.
    pub fn http_status(&self) -> StatusCode {
        crate::grpc::http_status(&self.fields()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// A call that fails before its first message has its status in the head.
    pub fn response(&self) -> Response<Body> {
        response(self.fields(), Bytes::new().into())
    }
}

/// The messages of one call, as they arrive.
pub struct Messages {
    body: Incoming,
    unread: Bytes,
}

impl Messages {
    pub fn new(body: Incoming) -> Self {
        Self { body, unread: Bytes::new() }
    }

    /// The one message of a unary call.
    pub async fn only<M: Message + Default>(&mut self) -> Result<M, Status> {
        self.next().await?.ok_or_else(|| Status::new(Code::InvalidArgument, "the call has no message"))
    }

    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Status> {
        let cut_short =
            || Status::new(Code::InvalidArgument, "the message is shorter than its stated length");
        if !self.fill(PREFIX_BYTES).await? {
            return if self.unread.is_empty() { Ok(None) } else { Err(cut_short()) };
        }
        if self.unread.get_u8() != 0 {
            return Err(Status::new(Code::Unimplemented, "compressed messages are not read"));
        }
        let length = self.unread.get_u32() as usize;
        if length > MAX_MESSAGE_MIB << 20 {
            let why = format!("the message is larger than {MAX_MESSAGE_MIB} MiB");
            return Err(Status::new(Code::ResourceExhausted, why));
        }
        if !self.fill(length).await? {
            return Err(cut_short());
        }
        let message = M::decode(self.unread.split_to(length));
        message.map(Some).map_err(|why| Status::new(Code::InvalidArgument, why.to_string()))
    }

    /// Reads until `wanted` bytes are unread, or says that the body ended first. A message that
    /// came in one frame is not copied.
    async fn fill(&mut self, wanted: usize) -> Result<bool, Status> {
        while self.unread.len() < wanted {
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            let frame = frame.map_err(|_| Status::new(Code::Cancelled, "the caller left"))?;
            let data = frame.into_data().unwrap_or_default();
            self.unread = if self.unread.is_empty() {
                data
            } else {
                let mut joined = BytesMut::from(std::mem::take(&mut self.unread));
                joined.extend_from_slice(&data);
                joined.freeze()
            };
        }
        Ok(true)
    }
}

/// The response to a unary call. It reuses the request's `headers`, to save an allocation.
pub fn unary(mut headers: HeaderMap, message: &impl Message) -> Response<Body> {
    headers.clear();
    response(headers, Body::Whole { data: framed(message), trailers: Some(success()) })
}

/// The response to a streaming call, which ends at the first error.
pub fn streaming<M: Message>(messages: impl Stream<Item = Result<M, Status>> + 'static) -> Response<Body> {
    let frames = stream::unfold(Some(Box::pin(messages)), async |messages| {
        let mut messages = messages?;
        Some(match messages.next().await {
            Some(Ok(message)) => (Frame::data(framed(&message)), Some(messages)),
            Some(Err(status)) => (Frame::trailers(status.fields()), None),
            None => (Frame::trailers(success()), None),
        })
    });
    response(HeaderMap::new(), Body::Stream(Box::pin(frames)))
}

fn response(mut headers: HeaderMap, body: Body) -> Response<Body> {
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
    let mut response = Response::new(body);
    *response.headers_mut() = headers;
    response
}

fn success() -> HeaderMap {
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(STATUS, const { HeaderValue::from_static("0") });
    trailers
}

fn framed(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode(&mut bytes).expect("a Vec grows to fit");
    bytes.into()
}

/// How long the caller will wait, if it says so.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    let unit = match unit {
        b'H' => Duration::from_hours(1),
        b'M' => Duration::from_mins(1),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_in_every_unit_and_nonsense_is_none() {
        let read = |text: &str| {
            timeout(&HeaderMap::from_iter([("grpc-timeout".parse().unwrap(), text.parse().unwrap())]))
        };
        for text in ["1H", "60M", "3600S", "3600000m"] {
            assert_eq!(read(text), Some(Duration::from_secs(3600)), "{text}");
        }
        assert_eq!([read("20000u"), read("20000000n")], [Some(Duration::from_millis(20)); 2]);
        for text in ["", "m", "20", "20ms", "-1S", "99999999999999999999H"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
