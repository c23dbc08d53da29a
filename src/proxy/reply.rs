//! Every response that is our own and not an upstream's.
//!
//! A [`Reply`] says what happened in plain HTTP. The [`Audience`] then puts it in a form that the
//! client can read: gRPC has statuses of its own, and a browser hides what CORS does not allow.

use bytes::Bytes;
use http::header::{self, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, ORIGIN, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use serde_json::json;

use super::Rejection;
use super::quota::number;
use crate::clock::{MILLISECOND, Micros};
use crate::config::{KeyPart, Respond};
use crate::{problem, upstream};

const fn text(value: &'static str) -> HeaderValue {
    HeaderValue::from_static(value)
}

pub fn is_grpc(content_type: &HeaderValue) -> bool {
    content_type.as_bytes().starts_with(b"application/grpc")
}

/// The body of a 429 from the limits with these names.
pub fn refusal_body(limits: &[&str]) -> Bytes {
    let problem = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "violated-policies": limits,
    });
    format!("{problem}\n").into()
}

#[derive(Default)]
pub struct Reply {
    response: Response<Bytes>,
    /// How long the client should wait before it tries again.
    wait_ms: Option<u64>,
    /// It is a problem document, which has a gRPC form.
    is_problem: bool,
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

    pub fn refusal(self, body: Bytes, wait: Micros) -> Self {
        self.document(StatusCode::TOO_MANY_REQUESTS, body).retry_after(wait)
    }

    pub fn store_unavailable(self) -> Self {
        let detail = "the rate limit store is not answering";
        self.problem(StatusCode::SERVICE_UNAVAILABLE, detail).retry_after(1000 * MILLISECOND)
    }

    pub fn store_busy(self) -> Self {
        let detail = "too many rate limit checks are waiting";
        self.problem(StatusCode::SERVICE_UNAVAILABLE, detail).retry_after(1000 * MILLISECOND)
    }

    pub fn rejection(mut self, why: &Rejection) -> Self {
        if let Rejection::MissingKey(part) = why {
            let scheme = if *part == KeyPart::Bearer { "Bearer" } else { "ApiKey" };
            self.response.headers_mut().insert(header::WWW_AUTHENTICATE, text(scheme));
        }
        self.problem(why.status(), &why.to_string())
    }

    /// The detail is fixed where the error's own text could name a server.
    pub fn upstream_failure(self, error: &upstream::Error) -> Self {
        use upstream::Error::*;
        let status = match error {
            BadRequest => StatusCode::BAD_REQUEST,
            BodyStalled => StatusCode::REQUEST_TIMEOUT,
            BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            TimedOut => StatusCode::GATEWAY_TIMEOUT,
            BreakerOpen { wait, .. } => {
                let reply = self.problem(StatusCode::SERVICE_UNAVAILABLE, &error.to_string());
                return reply.retry_after(crate::clock::micros(*wait));
            }
            _ => return self.problem(StatusCode::BAD_GATEWAY, "the upstream did not answer"),
        };
        self.problem(status, &error.to_string())
    }

    pub fn configured(mut self, respond: &Respond) -> Self {
        *self.response.status_mut() = respond.status;
        self.response.headers_mut().clone_from(&respond.headers);
        *self.response.body_mut() = respond.body.clone();
        self
    }

    /// A `respond` that stands in for the real answer for `wait`, so no cache may keep it.
    pub fn degraded(self, respond: &Respond, wait: Micros) -> Self {
        let mut reply = self.configured(respond);
        let headers = reply.response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(text("no-store"));
        match respond.status.as_u16() >= 400 && !headers.contains_key(RETRY_AFTER) {
            true => reply.retry_after(wait),
            false => reply,
        }
    }

    fn problem(self, status: StatusCode, detail: &str) -> Self {
        self.document(status, problem::document(status, detail))
    }

    fn document(mut self, status: StatusCode, body: Bytes) -> Self {
        *self.response.status_mut() = status;
        *self.response.body_mut() = body;
        problem::label(self.response.headers_mut());
        self.is_problem = true;
        self
    }

    fn retry_after(mut self, wait: Micros) -> Self {
        let wait_ms = wait.max(1).unsigned_abs().div_ceil(1000);
        self.response.headers_mut().insert(RETRY_AFTER, number(wait_ms.div_ceil(1000)));
        self.wait_ms = Some(wait_ms);
        self
    }

    /// Trailers-only: a gRPC client reads the status from the head, and expects no body.
    fn into_grpc(mut self) -> Response<Bytes> {
        let (code, message) = match self.status().as_u16() {
            400 => (3, "the request is malformed"),
            408 | 504 => (4, "timed out"),
            413 => (8, "the request is too large"),
            429 => (8, "rate limit exceeded"),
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

/// What decides the form of a reply. It is kept apart from the request, which may have left for
/// an upstream by the time one is needed.
#[derive(Default)]
pub struct Audience {
    grpc: bool,
    head_only: bool,
    /// The request's origin if `cors_origins` names it, or `*`.
    origin: Option<HeaderValue>,
}

impl Audience {
    pub fn of<B>(request: &Request<B>, grpc: bool, cors_origins: &[String]) -> Self {
        let allowed_origin = || {
            let origin = request.headers().get(ORIGIN)?;
            let is_theirs = |listed: &String| origin.as_bytes().eq_ignore_ascii_case(listed.as_bytes());
            match cors_origins.iter().any(is_theirs) {
                true => Some(origin.clone()),
                false => cors_origins.iter().any(|listed| listed == "*").then(|| text("*")),
            }
        };
        Self {
            grpc,
            head_only: request.method() == Method::HEAD,
            origin: (!cors_origins.is_empty()).then(allowed_origin).flatten(),
        }
    }

    /// An approval, if the request is a preflight from an allowed origin.
    pub fn preflight<B>(&self, request: &Request<B>) -> Option<Reply> {
        if self.origin.is_none() || request.method() != Method::OPTIONS {
            return None;
        }
        let asked = request.headers();
        let method = asked.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
        let mut reply = Reply::default();
        *reply.response.status_mut() = StatusCode::NO_CONTENT;
        let headers = reply.response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, method.clone());
        for names in asked.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
            headers.append(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
        }
        // The next preflight is the upstream's to answer again.
        headers.insert(header::ACCESS_CONTROL_MAX_AGE, number(0));
        Some(reply)
    }

    pub fn address(&self, reply: Reply) -> Response<Bytes> {
        let mut response = match self.grpc && reply.is_problem {
            true => reply.into_grpc(),
            false => reply.response,
        };
        if let Some(origin) = &self.origin {
            allow_origin(origin, response.headers_mut());
        }
        if self.head_only && !response.body().is_empty() {
            let length = std::mem::take(response.body_mut()).len() as u64;
            response.headers_mut().insert(CONTENT_LENGTH, number(length));
        }
        response
    }
}

fn allow_origin(origin: &HeaderValue, headers: &mut HeaderMap) {
    const EXPOSED: &str = "retry-after, x-ratelimit-limit, x-ratelimit-remaining, \
        x-ratelimit-reset, ratelimit, ratelimit-policy, grpc-status, grpc-message";
    headers.entry(header::ACCESS_CONTROL_ALLOW_ORIGIN).or_insert_with(|| origin.clone());
    headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, text(EXPOSED));
    headers.append(header::VARY, text("origin"));
    if origin != "*" {
        headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, text("true"));
    }
}
