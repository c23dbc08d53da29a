//! A line of the log, written field by field as the request goes its way.
//!
//! The request's head leaves for the upstream before its status is known. Writing each fact when
//! it is at hand spares copying them all to serialize at the end.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::fingerprint::Fingerprint;

/// A JSON object that is still open.
pub struct Line(pub(super) Vec<u8>);

impl Line {
    /// Text from anywhere, a client included.
    pub fn text(&mut self, name: &str, value: &str) {
        self.name(name);
        self.quoted(value);
    }

    /// A word of our own, which needs no escaping.
    pub fn word(&mut self, name: &str, word: &'static str) {
        self.name(name);
        self.0.push(b'"');
        self.0.extend_from_slice(word.as_bytes());
        self.0.push(b'"');
    }

    pub fn address(&mut self, name: &str, address: IpAddr) {
        let IpAddr::V4(address) = address else {
            return self.text(name, &address.to_string());
        };
        self.name(name);
        // An opening quote before the first octet, and a dot before each of the others.
        for (before, octet) in b"\"...".iter().zip(address.octets()) {
            self.0.push(*before);
            self.digits(octet.into());
        }
        self.0.push(b'"');
    }

    pub fn number(&mut self, name: &str, value: u64) {
        self.name(name);
        self.digits(value);
    }

    /// Milliseconds, to three places.
    pub fn millis(&mut self, name: &str, span: Duration) {
        self.number(name, span.as_secs() * 1000 + u64::from(span.subsec_millis()));
        self.thousandths(span.subsec_micros() % 1000);
    }

    pub fn fingerprint(&mut self, name: &str, client: Fingerprint) {
        self.name(name);
        self.hex(client);
    }

    /// An object of fingerprints by name, of which there must be at least one.
    pub fn fingerprints<'a>(&mut self, name: &str, clients: impl Iterator<Item = (&'a str, Fingerprint)>) {
        self.name(name);
        for (at, (limit, client)) in clients.enumerate() {
            self.0.push(if at == 0 { b'{' } else { b',' });
            self.quoted(limit);
            self.0.push(b':');
            self.hex(client);
        }
        self.0.push(b'}');
    }

    /// An object of texts by name, unless there are none.
    pub fn texts<'a>(&mut self, name: &str, entries: impl Iterator<Item = (&'a str, impl AsRef<str>)>) {
        let object = BTreeMap::from_iter(entries.map(|(key, text)| (key, text.as_ref().to_owned())));
        if !object.is_empty() {
            self.name(name);
            let _ = serde_json::to_writer(&mut self.0, &object);
        }
    }

    /// An object of amounts by name, each with its unit, unless there are none.
    pub fn amounts<'a>(&mut self, name: &str, amounts: impl Iterator<Item = (&'a str, u64, &'static str)>) {
        let mut amounts = amounts.enumerate().peekable();
        if amounts.peek().is_none() {
            return;
        }
        self.name(name);
        for (at, (limit, amount, unit)) in amounts {
            self.0.push(if at == 0 { b'{' } else { b',' });
            self.quoted(limit);
            self.0.extend_from_slice(b":{\"amount\":");
            self.digits(amount);
            self.word("unit", unit);
            self.0.push(b'}');
        }
        self.0.push(b'}');
    }

    pub(super) fn thousandths(&mut self, fraction: u32) {
        let digit = |place: u32| b'0' + (fraction / place % 10) as u8;
        self.0.extend([b'.', digit(100), digit(10), digit(1)]);
    }

    #[inline]
    fn name(&mut self, name: &str) {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
    }

    fn quoted(&mut self, text: &str) {
        // Writing to a vector cannot fail.
        let _ = serde_json::to_writer(&mut self.0, text);
    }

    fn digits(&mut self, value: u64) {
        let mut digits = itoa::Buffer::new();
        self.0.extend_from_slice(digits.format(value).as_bytes());
    }

    fn hex(&mut self, client: Fingerprint) {
        self.0.push(b'"');
        self.0.extend_from_slice(&client.hex());
        self.0.push(b'"');
    }
}
