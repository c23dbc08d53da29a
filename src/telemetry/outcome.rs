//! The `outcome` of a request, in metrics and in the access log.

use serde::Deserialize;

/// Who answered a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The upstream, whatever its status.
    Forwarded,
    /// A limit, with a refusal or its `on_limit`.
    Limited,
    /// A `respond` in the configuration.
    Responded,
    /// Nobody could: a bad request, no route, an upstream that failed or broke off, a client that left.
    Error,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Forwarded => "forwarded",
            Self::Limited => "limited",
            Self::Responded => "responded",
            Self::Error => "error",
        }
    }
}
