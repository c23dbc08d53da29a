//! The attributes of a request that keys and conditions read.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroUsize;

use http::HeaderName;
use http::header::{AUTHORIZATION, HOST};
use percent_encoding::percent_decode_str;
use strum::IntoStaticStr;

use super::name::parse_header_name;
use crate::canonical::{authorization, host, login, path};

#[derive(Clone, Debug, PartialEq, Eq, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Attribute {
    Ip,
    Header(HeaderName),
    Bearer,
    Query(String),
    Cookie(String),
    Host,
    Method,
    Route,
    Path,
    /// Decoded and with its slashes merged, but in its own letter case and with any final slash.
    DecodedPath,
    /// The path and query as they were sent.
    Target,
    QueryString,
    Segment(NonZeroUsize),
    Claim(String),
    /// Its name is in its normal form.
    Body(String),
    BasicUser,
    Subnet,
    Scheme,
    Port,
    Entry(String),
    Entries,
    Global,
}

impl Attribute {
    /// One of each kind. The names in them mean nothing.
    fn kinds() -> impl Iterator<Item = Self> {
        use Attribute::*;
        let (header, name) = (Header(HOST), String::new);
        let named =
            [header, Query(name()), Cookie(name()), Claim(name()), Body(name()), Segment(NonZeroUsize::MIN)];
        [Ip, Subnet, Bearer, BasicUser].into_iter().chain(named).chain([
            Host,
            Method,
            Route,
            Path,
            DecodedPath,
            Target,
            QueryString,
            Scheme,
            Port,
            Entry(name()),
            Entries,
            Global,
        ])
    }

    /// How each kind is written, such as `ip` and `header:NAME`.
    pub fn forms() -> Vec<String> {
        let suffix = |kind: &Self| match kind {
            Self::Segment(_) => ":N",
            _ => kind.name().map_or("", |_| ":NAME"),
        };
        Self::kinds().map(|kind| format!("{}{}", <&str>::from(&kind), suffix(&kind))).collect()
    }

    /// The part that is written `kind` or `kind:name`, if there is one.
    pub fn parse(kind: &str, name: Option<&str>) -> Result<Option<Self>, &'static str> {
        Ok(match (Self::kinds().find(|known| kind.eq_ignore_ascii_case(known.into())), name) {
            (Some(Self::Header(_)), Some(name)) => Some(Self::Header(parse_header_name(name)?)),
            (Some(Self::Segment(_)), number) => {
                let number = number.and_then(|digits| digits.parse().ok());
                Some(Self::Segment(number.ok_or("needs a number from 1, like segment:2")?))
            }
            (_, Some("")) => None,
            (Some(Self::Entry(_)), Some(name)) => Some(Self::Entry(name.into())),
            (Some(Self::Claim(_)), Some(name)) => Some(Self::Claim(name.into())),
            (Some(Self::Body(_)), Some(name)) => Some(Self::Body(login::field_name(name))),
            (Some(Self::Query(_)), Some(name)) => Some(Self::Query(name.into())),
            (Some(Self::Cookie(_)), Some(name)) if !name.contains([' ', ';', '=', ',']) => {
                Some(Self::Cookie(name.into()))
            }
            (kind, name) => kind.filter(|kind| kind.name().is_none() && name.is_none()),
        })
    }

    fn name(&self) -> Option<&str> {
        match self {
            Self::Header(name) => Some(name.as_str()),
            Self::Query(name)
            | Self::Cookie(name)
            | Self::Claim(name)
            | Self::Body(name)
            | Self::Entry(name) => Some(name),
            _ => None,
        }
    }

    /// What `tidegate check` calls it.
    pub fn noun(&self) -> String {
        match self {
            Self::Ip => "client address".into(),
            Self::Header(name) => format!("{name} header"),
            Self::Bearer => "bearer token".into(),
            Self::Query(name) => format!("{name} query parameter"),
            Self::Cookie(name) => format!("{name} cookie"),
            Self::Segment(number) => format!("path segment {number}"),
            Self::Entry(name) => format!("{name} entry"),
            Self::Entries => "list of entries".into(),
            Self::Claim(name) => format!("{name} claim"),
            Self::Body(name) => format!("{name} field of the body"),
            Self::BasicUser => "Basic user name".into(),
            Self::Subnet => "client subnet".into(),
            plain => plain.to_string(),
        }
    }

    /// A value that a person wrote, in the form that a request would give. Not for an address.
    pub fn normal_form<'a>(&self, written: &'a str) -> Cow<'a, [u8]> {
        match self {
            Self::Host => host::matched(written).as_bytes().to_vec().into(),
            Self::Path => path::of_request(written),
            Self::Segment(_) => percent_decode_str(written).map(|byte| byte.to_ascii_lowercase()).collect(),
            Self::BasicUser | Self::Body(_) => login::matched(written.as_bytes()).into(),
            Self::Scheme => written.as_bytes().to_ascii_lowercase().into(),
            Self::Method => written.as_bytes().to_ascii_uppercase().into(),
            Self::Header(name) if name == AUTHORIZATION => {
                authorization::matched(written.as_bytes()).unwrap_or(written.as_bytes().into())
            }
            _ => written.as_bytes().into(),
        }
    }

    /// Whether a request can come without it.
    pub fn may_be_missing(&self) -> bool {
        use Attribute::*;
        !matches!(self, Ip | Subnet | Method | Route | Path | DecodedPath | Target | Scheme | Port | Global)
    }

    /// Whether it changes with how a client spells one request, which makes it no key.
    pub fn keeps_spelling(&self) -> bool {
        matches!(self, Self::DecodedPath | Self::Target | Self::QueryString)
    }

    /// For a header that is named with underscores, its name with hyphens, under which it is read too.
    pub fn hyphenated_header(&self) -> Option<HeaderName> {
        match self {
            Self::Header(name) if name.as_str().contains('_') => name.as_str().replace('_', "-").parse().ok(),
            _ => None,
        }
    }

    /// Whether it is read from one of Envoy's descriptors, and not from a request.
    pub fn is_in_descriptor(&self) -> bool {
        matches!(self, Self::Entry(_) | Self::Entries)
    }

    pub fn is_in_body(&self) -> bool {
        matches!(self, Self::Body(_))
    }

    pub fn is_address(&self) -> bool {
        matches!(self, Self::Ip | Self::Subnet)
    }

    /// Whether any client can give it any value, and still ask the upstream for the same thing.
    pub fn is_forgeable(&self) -> bool {
        use Attribute::*;
        matches!(self, Header(_) | Bearer | Query(_) | Cookie(_) | Body(_) | BasicUser | Host | QueryString)
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.into())?;
        match self {
            Self::Segment(number) => write!(f, ":{number}"),
            _ => self.name().map_or(Ok(()), |name| write!(f, ":{name}")),
        }
    }
}
