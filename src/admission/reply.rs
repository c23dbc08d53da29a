//! A response that is our own and not an upstream's, in plain HTTP.

use bytes::Bytes;
use http::header::{self, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use super::quota::number;
use super::rejection::Rejection;
use super::template::TemplateValues;
use crate::clock::{Micros, SECOND};
use crate::config::{Attribute, Respond};
use crate::problem;

pub const fn text(value: &'static str) -> HeaderValue {
    HeaderValue::from_static(value)
}

#[derive(Default)]
pub struct Reply {
    pub(super) response: Response<Bytes>,
    /// How long the client should wait before it tries again.
    pub(super) wait_ms: Option<u64>,
    /// It is a problem document, which has a gRPC form.
    pub(super) is_problem: bool,
}

impl Reply {
    pub fn reusing(mut headers: HeaderMap) -> Self {
        let mut reply = Self::default();
        headers.clear();
        *reply.response.headers_mut() = headers;
        reply
    }

    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn response(&self) -> &Response<Bytes> {
        &self.response
    }

    pub fn rejection(mut self, why: &Rejection) -> Self {
        if let Rejection::MissingKey(part) = why {
            let scheme = match part {
                Attribute::Bearer | Attribute::Claim(_) => "Bearer",
                Attribute::BasicUser => r#"Basic realm="restricted""#,
                _ => "ApiKey",
            };
            self.response.headers_mut().insert(header::WWW_AUTHENTICATE, text(scheme));
        }
        let reply = self.problem(why.status(), &why.to_string());
        match why.status() {
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => reply.retry_after(SECOND),
            _ => reply,
        }
    }

    pub fn configured(mut self, respond: &Respond, values: &TemplateValues) -> Self {
        *self.response.status_mut() = respond.status;
        values.append(&respond.headers, self.response.headers_mut());
        *self.response.body_mut() = values.body(&respond.body);
        self
    }

    pub fn redirect(mut self, location: HeaderValue) -> Self {
        *self.response.status_mut() = StatusCode::PERMANENT_REDIRECT;
        self.response.headers_mut().insert(header::LOCATION, location);
        self
    }

    /// A `respond` that stands in for the real answer for `wait`, so no cache may keep it.
    pub fn substitute(self, respond: &Respond, values: &TemplateValues, wait: Micros) -> Self {
        let mut reply = self.configured(respond, values);
        let headers = reply.response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(text("no-store"));
        match respond.status.as_u16() >= 400 && !headers.contains_key(RETRY_AFTER) {
            true => reply.retry_after(wait),
            false => reply,
        }
    }

    /// Figures that are for this client alone, and only for now.
    pub(super) fn private_json(mut self, body: &serde_json::Value) -> Self {
        *self.response.body_mut() = format!("{body}\n").into();
        let headers = self.response.headers_mut();
        headers.insert(CONTENT_TYPE, text("application/json"));
        headers.insert(CACHE_CONTROL, text("no-store"));
        self
    }

    pub fn problem(self, status: StatusCode, detail: &str) -> Self {
        self.document(status, problem::document(status, detail))
    }

    pub(super) fn document(mut self, status: StatusCode, body: Bytes) -> Self {
        *self.response.status_mut() = status;
        *self.response.body_mut() = body;
        problem::label(self.response.headers_mut());
        self.is_problem = true;
        self
    }

    pub fn retry_after(mut self, wait: Micros) -> Self {
        let wait_ms = wait.max(1).unsigned_abs().div_ceil(1000);
        self.response.headers_mut().insert(RETRY_AFTER, number(wait_ms.div_ceil(1000)));
        self.wait_ms = Some(wait_ms);
        self
    }

    /// Trailers-only: a gRPC client reads the status from the head, and expects no body.
    pub(super) fn into_grpc(mut self) -> Response<Bytes> {
        let (code, message) = match self.status().as_u16() {
            400 | 415 => (3, "the request is malformed"),
            408 | 504 => (4, "timed out"),
            413 => (8, "the request is too large"),
            429 => (8, "rate limit exceeded"),
            403 => (7, "the call is not allowed"),
            404 => (12, "no route matches this call"),
            401 => (16, "the call has no key"),
            _ => (14, "the service is unavailable"),
        };
        let headers = self.response.headers_mut();
        headers.insert(CONTENT_TYPE, text("application/grpc"));
        headers.insert("grpc-status", number(code));
        headers.insert("grpc-message", text(message));
        if let Some(wait_ms) = self.wait_ms {
            headers.insert("grpc-retry-pushback-ms", number(wait_ms));
        }
        *self.response.status_mut() = StatusCode::OK;
        self.response.map(|_| Bytes::new())
    }
}
