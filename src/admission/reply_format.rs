//! Puts a [`Reply`] in a form that its client can read: gRPC has statuses of its own, and a browser
//! hides what CORS does not allow.

use bytes::Bytes;
use http::header::{self, CONTENT_LENGTH, ORIGIN};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};

use super::quota::number;
use super::reply::{Reply, text};

/// What decides the form of a reply. It is kept apart from the request, which may have left for
/// an upstream by the time one is needed.
pub struct ReplyFormat {
    grpc: bool,
    pub head_only: bool,
    /// The request's origin if `cors_origins` names it, or `*`.
    origin: Option<HeaderValue>,
}

impl ReplyFormat {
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

    pub fn render(&self, reply: Reply) -> Response<Bytes> {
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
        x-ratelimit-reset, x-ratelimit-unit, ratelimit, ratelimit-policy, retry-after-ms, x-should-retry, \
        grpc-status, grpc-message";
    headers.entry(header::ACCESS_CONTROL_ALLOW_ORIGIN).or_insert_with(|| origin.clone());
    headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, text(EXPOSED));
    headers.append(header::VARY, text("origin"));
    if origin != "*" {
        headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, text("true"));
    }
}
