//! What can be known of a request, each value in one form however the client spelled it.
//!
//! A client that can spell itself in two ways has two budgets. So every attribute is read here,
//! and only when something asks for it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;
use std::rc::Rc;

use http::header::{AUTHORIZATION, COOKIE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request};
use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::client_address::{AddressText, subnet_text};
use super::entries::{self, Entry};
use super::fields::{Fields, WholeBody};
use super::rejection::{Rejection, Source};
use crate::canonical::{authorization, host, login, path};
use crate::config::{Attribute, Clients, Config, Route};

static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The most different values that a request may have for one cookie.
const MOST_COOKIE_VALUES: usize = 4;

pub type Value<'a> = Cow<'a, [u8]>;
pub type Values<'a> = SmallVec<[Value<'a>; 1]>;

/// A request as it was sent, less its body, and who sent it.
pub struct Head<'a> {
    /// The client's, behind any trusted proxies. An IPv4 address is never in its IPv6 form.
    pub address: IpAddr,
    pub method: &'a Method,
    /// With any port.
    pub host: &'a str,
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub headers: &'a HeaderMap,
    /// Whether the connection to us has TLS.
    pub tls: bool,
    /// The listener's.
    pub port: u16,
}

impl<'a> Head<'a> {
    pub fn of<B>(request: &'a Request<B>, address: IpAddr) -> Self {
        Self::new(request, request.headers().get(HOST), address)
    }

    /// For a caller that has found the `Host` field already. It is taken to have come to port 80.
    pub fn new<B>(request: &'a Request<B>, host: Option<&'a HeaderValue>, address: IpAddr) -> Self {
        let (uri, headers) = (request.uri(), request.headers());
        let authority = uri.authority().map(|authority| authority.as_str());
        let host = authority.or_else(|| host?.to_str().ok()).unwrap_or_default();
        let (method, path, query) = (request.method(), uri.path(), uri.query());
        Self { address, method, host, path, query, headers, tls: false, port: 80 }
    }
}

/// Everything that an attribute is read from.
pub struct Attributes<'a> {
    pub head: &'a Head<'a>,
    pub route: Option<&'a Route>,
    pub route_index: Option<usize>,
    /// For a request that is known only from a log: which attributes the log lacks.
    pub is_unlogged: Option<&'a (dyn Fn(&Attribute) -> bool + Sync)>,
    /// Another proxy asks about it, so we will see neither its body nor its response.
    pub is_question: bool,
    /// For one of Envoy's descriptors, which has no other attribute.
    pub entries: &'a [Entry],
    clients: &'a Clients,
    address_text: OnceCell<AddressText>,
    /// `None` if the request has no token that verifies.
    claims: OnceCell<Result<Option<Rc<Fields>>, Rejection>>,
    body: OnceCell<Box<Result<WholeBody, Rejection>>>,
}

impl<'a> Attributes<'a> {
    pub(super) fn new(head: &'a Head<'a>, route_index: Option<usize>, config: &'a Config) -> Self {
        let (route, clients) = (route_index.map(|at| &config.routes[at]), &config.clients);
        Self {
            head,
            route,
            route_index,
            is_unlogged: None,
            is_question: false,
            entries: &[],
            clients,
            claims: OnceCell::new(),
            body: OnceCell::new(),
            address_text: OnceCell::new(),
        }
    }

    pub(super) fn address_text(&self) -> &[u8] {
        self.address_text.get_or_init(|| AddressText::new(self.head.address, self.clients)).as_bytes()
    }

    /// Answers [`Source::Token`]. Only the first call counts.
    pub fn supply_claims(&self, claims: Result<Option<Rc<Fields>>, Rejection>) {
        self.claims.get_or_init(|| claims);
    }

    /// Whether [`Source::Token`] has been answered.
    pub fn has_claims(&self) -> bool {
        self.claims.get().is_some()
    }

    /// Answers [`Source::Body`]. Only the first call counts.
    pub fn supply_body(&self, body: Result<WholeBody, Rejection>) {
        self.body.get_or_init(|| Box::new(body));
    }

    /// Whatever calls this has the body read for it, after the limits that do without.
    pub fn body(&self) -> Result<&WholeBody, Rejection> {
        if self.is_question {
            return Err(Rejection::Undecidable("test the request's body"));
        }
        let supplied = self.body.get().ok_or(Rejection::Unread(Source::Body))?;
        (**supplied).as_ref().map_err(Rejection::clone)
    }

    /// An empty value counts as absent. Only a cookie or a claim can have several.
    pub fn read(&self, part: &Attribute) -> Result<Values<'_>, Rejection> {
        if self.is_unlogged.is_some_and(|is_unlogged| is_unlogged(part)) {
            return Err(Rejection::Unread(Source::Log));
        }
        let head = self.head;
        let lines = |name| head.headers.get_all(name).iter().map(|line| line.as_bytes().trim_ascii());
        let ambiguous = || Rejection::AmbiguousKey(part.clone());
        let value = match part {
            Attribute::Global => return Ok(Values::from_buf([Value::default()])),
            // Envoy has chosen to send it, so even an empty one counts.
            Attribute::Entry(name) => {
                return Ok(entries::value(self.entries, name).map(Value::from).into_iter().collect());
            }
            Attribute::Entries => entries::names(self.entries).into(),
            Attribute::Ip => self.address_text().into(),
            Attribute::Header(name) if name == AUTHORIZATION => {
                let forms: Option<Values> = lines(name).map(authorization::matched).collect();
                forms.and_then(|forms| only(forms.into_iter())).ok_or_else(ambiguous)?
            }
            Attribute::Header(name) => {
                let hyphenated = part.hyphenated_header().map(|name| head.headers.get_all(name));
                let hyphenated = hyphenated.into_iter().flatten().map(|line| line.as_bytes().trim_ascii());
                only(lines(name).chain(hyphenated).map(Value::from)).ok_or_else(ambiguous)?
            }
            Attribute::Bearer => only(lines(&AUTHORIZATION).flat_map(bearer_tokens)).ok_or_else(ambiguous)?,
            Attribute::Query(name) => {
                only(query_values(head.query.unwrap_or_default(), name)).ok_or_else(ambiguous)?
            }
            Attribute::Cookie(name) => {
                let values = lines(&COOKIE).flat_map(|line| cookie_values(line, name));
                return distinct(values).ok_or_else(|| Rejection::TooManyValues(part.clone()));
            }
            Attribute::Host => match host::matched(head.host) {
                Cow::Borrowed(host) => host.as_bytes().into(),
                Cow::Owned(host) => host.into_bytes().into(),
            },
            Attribute::Method => head.method.as_str().as_bytes().to_ascii_uppercase().into(),
            Attribute::Route => self.route.map_or("", |route| &route.name).as_bytes().into(),
            Attribute::Path => path::of_request(head.path),
            Attribute::DecodedPath => {
                path::literal(&path::resolved(head.path).unwrap_or(head.path.into())).into_owned().into()
            }
            Attribute::Target if head.query.is_none() => head.path.as_bytes().into(),
            Attribute::Target => path::with_query(head.path.into(), head.query).into_bytes().into(),
            Attribute::QueryString => head.query.unwrap_or_default().as_bytes().into(),
            Attribute::Segment(number) => {
                let matched = path::of_request(head.path);
                path::segments(&matched).nth(number.get() - 1).unwrap_or_default().to_vec().into()
            }
            Attribute::BasicUser => {
                let users: Option<Values> = lines(&AUTHORIZATION).map(basic_user).collect();
                users.and_then(|users| only(users.into_iter())).ok_or_else(ambiguous)?
            }
            Attribute::Claim(name) => {
                let claims = self.claims.get().ok_or(Rejection::Unread(Source::Token))?;
                let values =
                    claims.as_ref().map_err(Rejection::clone)?.iter().flat_map(|claims| claims.get(name));
                return Ok(values.map(|value| Value::from(&**value)).collect());
            }
            Attribute::Body(name) => {
                only(self.body()?.fields()?.get(name).iter().map(|value| Value::from(&**value)))
                    .ok_or_else(ambiguous)?
            }
            Attribute::Subnet => subnet_text(head.address).into_bytes().into(),
            // Only a trusted proxy's field is still there, and it was nearer to the client.
            Attribute::Scheme => match lines(&X_FORWARDED_PROTO).next().map_or(head.tls, is_https) {
                true => b"https".into(),
                false => b"http".into(),
            },
            Attribute::Port => head.port.to_string().into_bytes().into(),
        };
        Ok(if value.is_empty() { Values::new() } else { Values::from_buf([value]) })
    }
}

/// The value that all agree on, which is empty if there are none. Servers differ on which of two
/// they read, so we read neither.
fn only<'a>(mut values: impl Iterator<Item = Value<'a>>) -> Option<Value<'a>> {
    let first = values.next().unwrap_or_default();
    values.all(|other| other == first).then_some(first)
}

/// A browser sends a cookie once for each path and domain that set it, so it cannot be refused for
/// that. Whichever value the server reads, that one is among these. `None` if there are too many.
fn distinct<'a>(values: impl Iterator<Item = Value<'a>>) -> Option<Values<'a>> {
    let mut found = Values::new();
    for value in values {
        if !value.is_empty() && !found.contains(&value) {
            found.push(value);
        }
        if found.len() > MOST_COOKIE_VALUES {
            return None;
        }
    }
    Some(found)
}

fn is_https(scheme: &[u8]) -> bool {
    scheme.get(.."https".len()).is_some_and(|start| start.eq_ignore_ascii_case(b"https"))
}

/// Empty for any other scheme. `None` if servers would disagree on the credentials.
fn basic_user(line: &[u8]) -> Option<Value<'_>> {
    Some(login::matched(&authorization::basic_user(line)?).into())
}

/// Each word after the scheme, since servers differ on which of several is the token. Any other
/// scheme gives one empty value.
fn bearer_tokens(line: &[u8]) -> impl Iterator<Item = Value<'_>> {
    // A token is long, and a header has no other white space than these.
    let (gaps, mut start) = (memchr::memchr2_iter(b' ', b'\t', line), 0);
    let pieces = gaps.chain([line.len()]).map(move |end| &line[std::mem::replace(&mut start, end + 1)..end]);
    let mut words = pieces.filter(|word| !word.is_empty());
    let is_bearer = words.next().is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"bearer"));
    let mut tokens = words.take_while(move |_| is_bearer).map(Value::from);
    std::iter::once(tokens.next().unwrap_or_default()).chain(tokens)
}

/// Some servers ignore the case of a name, here and in cookies.
fn query_values<'a>(query: &'a str, name: &str) -> impl Iterator<Item = Value<'a>> {
    pairs(query.as_bytes(), b'&')
        .filter(|(found, _)| form_decode(found).eq_ignore_ascii_case(name.as_bytes()))
        .map(|(_, value)| form_decode(value))
}

/// Decodes to bytes. As text, all invalid UTF-8 would become the same key.
fn form_decode(text: &[u8]) -> Value<'_> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let space_for_plus = |&byte: &u8| if byte == b'+' { b' ' } else { byte };
    let spaced: Vec<u8> = text.iter().map(space_for_plus).collect();
    percent_decode(&spaced).collect()
}

/// Unquoted and decoded, as common frameworks hand them to the application.
fn cookie_values<'a>(line: &'a [u8], name: &str) -> impl Iterator<Item = Value<'a>> {
    pairs(line, b';')
        .filter(|(found, _)| found.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        .map(|(_, value)| percent_decode(unquoted(value.trim_ascii())).into())
}

fn unquoted(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inner @ .., b'"'] => inner,
        _ => value,
    }
}

fn pairs(text: &[u8], separator: u8) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split(move |&byte| byte == separator).map(|pair| {
        let mut halves = pair.splitn(2, |&byte| byte == b'=');
        let name = halves.next().unwrap_or_default();
        (name, halves.next().unwrap_or_default())
    })
}
