//! Reads each part of a key from a request.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::percent_decode;

use super::AddressText;
use crate::config::{Clients, KeyPart};

/// A request has two values for one part. Servers differ on which they read, so we read neither.
#[derive(Debug, PartialEq)]
pub struct Ambiguous;

type Value<'a> = Cow<'a, [u8]>;

/// All that a key can be made of.
pub struct Facts<'a> {
    pub address: IpAddr,
    pub clients: &'a Clients,
    /// Filled in on first use.
    pub address_text: OnceCell<AddressText>,
    pub method: &'a Method,
    pub route: &'a str,
    /// In its matched form.
    pub host: Cow<'a, str>,
    /// In its matched form.
    pub path: Value<'a>,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
}

impl Facts<'_> {
    pub fn address_text(&self) -> &[u8] {
        let format = || AddressText::new(self.address, self.clients);
        self.address_text.get_or_init(format).as_bytes()
    }

    /// `None` if the part is absent or empty.
    pub fn read(&self, part: &KeyPart) -> Result<Option<Value<'_>>, Ambiguous> {
        let lines = |name| self.headers.get_all(name).iter().map(HeaderValue::as_bytes);
        let value = match part {
            KeyPart::Global => return Ok(Some(Value::default())),
            KeyPart::Ip => self.address_text().into(),
            KeyPart::Header(name) => only(lines(name).map(|line| line.trim_ascii().into()))?,
            KeyPart::Bearer => only(lines(&AUTHORIZATION).flat_map(bearer_tokens))?,
            KeyPart::Query(name) => only(query_values(self.query, name))?,
            KeyPart::Cookie(name) => only(lines(&COOKIE).flat_map(|line| cookie_values(line, name)))?,
            KeyPart::Host => self.host.as_bytes().into(),
            KeyPart::Method => self.method.as_str().as_bytes().to_ascii_uppercase().into(),
            KeyPart::Route => self.route.as_bytes().into(),
            KeyPart::Path => Value::Borrowed(&self.path),
        };
        Ok(Some(value).filter(|value| !value.is_empty()))
    }
}

/// The value that all agree on, which is empty if there are none.
fn only<'a>(mut values: impl Iterator<Item = Value<'a>>) -> Result<Value<'a>, Ambiguous> {
    let first = values.next().unwrap_or_default();
    match values.all(|other| other == first) {
        true => Ok(first),
        false => Err(Ambiguous),
    }
}

/// Each word after the scheme, since servers differ on which of several is the token. Any other
/// scheme gives one empty value.
fn bearer_tokens(line: &[u8]) -> impl Iterator<Item = Value<'_>> {
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let is_bearer = words.next().is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"bearer"));
    let mut tokens = words.take_while(move |_| is_bearer).map(Value::from);
    std::iter::once(tokens.next().unwrap_or_default()).chain(tokens)
}

fn query_values<'a>(query: &'a str, name: &str) -> impl Iterator<Item = Value<'a>> {
    pairs(query.as_bytes(), b'&')
        .filter(|(found, _)| *form_decode(found) == *name.as_bytes())
        .map(|(_, value)| form_decode(value))
}

/// To bytes and not to text, where all invalid UTF-8 would become the same key.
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
        .filter(|(found, _)| found.trim_ascii() == name.as_bytes())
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
