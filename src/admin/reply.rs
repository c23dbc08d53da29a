//! The admin port's responses and errors.

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Method, Response, StatusCode};
use http_body_util::Full;
use serde::Serialize;

use crate::admission::LookupError;
use crate::limit::{ChangeError, StoreError};
use crate::problem;

pub type Reply = Response<Full<Bytes>>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Invalid(String),
    #[error("this needs the admin token")]
    NoToken,
    #[error("the dashboard and API are off: set admin.token, since admin is not on loopback")]
    Exposed,
    #[error("without admin.token, this answers only to localhost or an IP address")]
    ForeignHost,
    #[error("another site may not use this")]
    ForeignOrigin,
    #[error("there is nothing at this path")]
    NoSuchPath,
    #[error("{0}")]
    Unknown(String),
    #[error("this path takes {0}")]
    WrongMethod(Method),
    #[error("the body took too long")]
    Slow,
    #[error("the body is too large")]
    TooLarge,
    #[error("the body must be application/json")]
    NotJson,
    #[error("that would have no effect: {0}")]
    NoEffect(&'static str),
    #[error("this listing has expired; start it again")]
    ListingGone,
    #[error("Redis does not answer; nothing was changed")]
    NoRedis(#[from] StoreError),
    #[error("{0}")]
    NotListed(String),
    #[error(
        "outcome unknown: Redis stopped answering, and may still apply the change; look again when it is back"
    )]
    OutcomeUnknown,
    #[error("the change was made, but then Redis stopped answering")]
    MadeButUnread,
}

impl From<ChangeError> for Problem {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::NotMade => Self::NoRedis(StoreError),
            ChangeError::Unknown => Self::OutcomeUnknown,
        }
    }
}

impl From<LookupError> for Problem {
    fn from(error: LookupError) -> Self {
        Self::invalid(error)
    }
}

impl Problem {
    pub fn invalid(why: impl ToString) -> Self {
        Self::Invalid(why.to_string())
    }

    pub fn into_reply(self) -> Reply {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::NoToken => StatusCode::UNAUTHORIZED,
            Self::Exposed | Self::ForeignHost | Self::ForeignOrigin => StatusCode::FORBIDDEN,
            Self::NoSuchPath | Self::Unknown(_) => StatusCode::NOT_FOUND,
            Self::WrongMethod(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotJson => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::NoEffect(_) => StatusCode::CONFLICT,
            Self::ListingGone => StatusCode::GONE,
            Self::NoRedis(_) | Self::NotListed(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::OutcomeUnknown | Self::MadeButUnread => StatusCode::GATEWAY_TIMEOUT,
        };
        let mut reply = new(status, problem::MEDIA_TYPE, problem::document(status, &self.to_string()));
        if let Self::WrongMethod(method) = self
            && let Ok(allowed) = method.as_str().parse()
        {
            reply.headers_mut().insert(header::ALLOW, allowed);
        }
        reply
    }
}

pub fn new(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, policy),
    ];
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));

    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    for (name, value) in headers.into_iter().chain(challenge) {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}

pub fn text(status: StatusCode, body: &'static str) -> Reply {
    new(status, "text/plain; charset=utf-8", body)
}

pub fn json(value: &impl Serialize) -> Reply {
    new(StatusCode::OK, "application/json", to_json(value))
}

/// For our own types, whose maps have text keys and so always serialise.
pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}
