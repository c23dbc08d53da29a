//! What a limit counts.

use std::fmt::{self, Display, Formatter};

use http::HeaderName;

use super::policy::Charging;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Measure {
    #[default]
    Requests,
    LlmTokens {
        /// Stands in for an output cap that a request does not name.
        reserve: u64,
    },
    /// The number in a response's header or trailer.
    Header {
        name: HeaderName,
        reserve: u64,
    },
    Bytes,
}

impl Measure {
    pub fn charging(&self) -> Charging {
        match self {
            Self::Requests => Charging::UpFront,
            Self::LlmTokens { .. } | Self::Header { .. } => Charging::Reserved,
            Self::Bytes => Charging::AsUsed,
        }
    }

    pub fn is_requests(&self) -> bool {
        matches!(self, Self::Requests)
    }

    /// What a request is charged to get in, if nothing more is known of it.
    pub fn first_charge(&self) -> u64 {
        match *self {
            Self::LlmTokens { reserve } | Self::Header { reserve, .. } => reserve,
            Self::Requests | Self::Bytes => 1,
        }
    }

    /// The unit, unless it is requests, which go without saying.
    pub fn other_unit(&self) -> Option<&'static str> {
        (!self.is_requests()).then(|| self.unit())
    }

    /// In the plural.
    pub fn unit(&self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::LlmTokens { .. } => "tokens",
            Self::Header { .. } => "points",
            Self::Bytes => "bytes",
        }
    }
}

impl Display for Measure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::LlmTokens { .. } => f.write_str("llm_tokens"),
            Self::Header { name, .. } => write!(f, "header:{name}"),
            Self::Requests | Self::Bytes => f.write_str(self.unit()),
        }
    }
}
