//! The attributes of a request that can tell clients apart.

use std::borrow::Cow;
use std::fmt;

use http::HeaderName;
use http::header::{AUTHORIZATION, HOST};
use strum::IntoStaticStr;

use super::name::parse_header_name;
use crate::canonical::{authorization, host, path};

#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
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
    Global,
}

impl Attribute {
    /// One of each kind. The names in them mean nothing.
    fn kinds() -> impl Iterator<Item = Self> {
        use Attribute::*;
        let (header, name) = (Header(HOST), String::new);
        [Ip, header, Bearer, Query(name()), Cookie(name()), Host, Method, Route, Path, Global].into_iter()
    }

    /// How each kind is written, such as `ip` and `header:NAME`.
    pub fn forms() -> Vec<String> {
        Self::kinds()
            .map(|kind| format!("{}{}", <&str>::from(&kind), kind.name().map_or("", |_| ":NAME")))
            .collect()
    }

    /// The part that is written `kind` or `kind:name`, if there is one.
    pub fn parse(kind: &str, name: Option<&str>) -> Result<Option<Self>, &'static str> {
        Ok(match (Self::kinds().find(|known| kind.eq_ignore_ascii_case(known.into())), name) {
            (Some(Self::Header(_)), Some(name)) => Some(Self::Header(parse_header_name(name)?)),
            (_, Some("")) => None,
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
            Self::Query(name) | Self::Cookie(name) => Some(name),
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
            plain => plain.to_string(),
        }
    }

    /// A value that a person wrote, in the form that a request would give. Not for an address.
    pub fn normal_form<'a>(&self, written: &'a str) -> Cow<'a, [u8]> {
        match self {
            Self::Host => host::matched(written).as_bytes().to_vec().into(),
            Self::Path => path::of_request(written),
            Self::Method => written.as_bytes().to_ascii_uppercase().into(),
            Self::Header(name) if name == AUTHORIZATION => {
                authorization::matched(written.as_bytes()).unwrap_or(written.as_bytes().into())
            }
            _ => written.as_bytes().into(),
        }
    }

    /// Whether a request can come without it.
    pub fn may_be_missing(&self) -> bool {
        !matches!(self, Self::Ip | Self::Method | Self::Route | Self::Path | Self::Global)
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.into())?;
        self.name().map_or(Ok(()), |name| write!(f, ":{name}"))
    }
}
