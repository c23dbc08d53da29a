//! Failures that say whose fault they were.

use std::io;
use std::time::Duration;

use http::Request;

use crate::client_body::ClientBody;
use crate::config::tls_problem;

/// Why a request got no response, or only part of one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect: {}", in_words(.0))]
    Unreachable(#[from] io::Error),
    /// The shortage is ours, and says nothing about the server.
    #[error("the proxy has no connection to spare")]
    AtCapacity,
    #[error("the exchange broke off: {}", in_words(.0))]
    Broken(hyper::Error),
    #[error("the server switched protocols unasked")]
    UnaskedUpgrade,
    #[error("the server used a transfer coding other than chunked")]
    UnaskedCoding,
    #[error("the server was silent for too long")]
    TimedOut,
    /// Hands the request back untouched, for a fallback.
    #[error("the circuit breaker is open")]
    BreakerOpen { wait: Duration, request: Box<Request<ClientBody>> },
    #[error("the request is malformed, or its body was cut short")]
    BadRequest,
    #[error("the request body is arriving too slowly")]
    BodyStalled,
    #[error("the request body is larger than max_body")]
    BodyTooLarge,
}

impl Error {
    pub fn is_clients_fault(&self) -> bool {
        matches!(self, Self::BadRequest | Self::BodyStalled | Self::BodyTooLarge)
    }

    pub fn is_servers_fault(&self) -> bool {
        !self.is_clients_fault() && !matches!(self, Self::AtCapacity)
    }
}

fn in_words(cause: &dyn std::error::Error) -> String {
    tls_problem(&cause).map_or_else(|| cause.to_string(), String::from)
}

#[derive(Debug, thiserror::Error)]
#[error("upstream {name}: {problem}")]
pub struct SetupError {
    pub(super) name: String,
    pub(super) problem: String,
}
