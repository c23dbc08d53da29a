//! Why a request is turned away before any limit is asked.

use http::StatusCode;

use crate::config::Attribute;
use crate::pattern::TooManyPatterns;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("no route matches this request")]
    NoRoute,
    #[error("the path has a dot segment behind an encoded slash, a backslash or a parameter")]
    HiddenDotSegment,
    #[error("the rewritten path would have a dot segment, or be too long")]
    BadRewrite,
    #[error("the path holds the text of too many routes' patterns")]
    TooManyPatterns,
    #[error("the request has two different values for {0}")]
    AmbiguousKey(Attribute),
    #[error("the request has too many different values for {0}")]
    TooManyValues(Attribute),
    #[error("the request falls under too many limits")]
    TooManyClaims,
    #[error("the request has no {0}")]
    MissingKey(Attribute),
    #[error("the request body is larger than {0} bytes")]
    BodyTooLarge(u64),
    #[error("this request is not allowed")]
    Denied,
    #[error("the request body is compressed, or in an encoding that cannot be inspected")]
    BodyEncoded,
    #[error("the request body is malformed: {0}")]
    BodyMalformed(&'static str),
    #[error("the request body came too slowly")]
    BodyTooSlow,
    #[error("too many request bodies are being inspected")]
    NoRoomForBody,
    #[error("the keys that verify this token have not arrived yet")]
    NoKeysYet,
    #[error("too many tokens from this address have failed")]
    TooManyBadTokens,
    #[error("a listener that decides for another proxy cannot {0}")]
    Undecidable(&'static str),
    /// Not an answer: the caller should supply what is missing, and ask again.
    #[error("a part of the request has not been read")]
    Unread(Source),
}

/// Where an attribute comes from that is not at hand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Token,
    Body,
    /// The request is known only from a log, which lacks it.
    Log,
}

impl From<TooManyPatterns> for Rejection {
    fn from(_: TooManyPatterns) -> Self {
        Self::TooManyPatterns
    }
}

impl Rejection {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoRoute => StatusCode::NOT_FOUND,
            Self::HiddenDotSegment
            | Self::BadRewrite
            | Self::TooManyPatterns
            | Self::AmbiguousKey(_)
            | Self::TooManyValues(_)
            | Self::TooManyClaims => StatusCode::BAD_REQUEST,
            Self::BodyEncoded => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::BodyMalformed(_) => StatusCode::BAD_REQUEST,
            Self::BodyTooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::NoRoomForBody | Self::NoKeysYet => StatusCode::SERVICE_UNAVAILABLE,
            Self::TooManyBadTokens => StatusCode::TOO_MANY_REQUESTS,
            Self::Denied | Self::Undecidable(_) => StatusCode::FORBIDDEN,
            Self::Unread(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::MissingKey(_) => StatusCode::UNAUTHORIZED,
            Self::BodyTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        }
    }
}
