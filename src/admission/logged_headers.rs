//! The request's headers in the access log, without the credentials and keys that they may hold.

use std::borrow::Cow;

use http::HeaderName;

use super::attributes::Attributes;
use super::redaction::Redaction;

pub const MASK: &str = "*";
const LONGEST_LOGGED: usize = 1024;

/// A header with one of these in its name is taken for a credential.
const CREDENTIAL_WORDS: [&str; 12] = [
    "auth",
    "cookie",
    "key",
    "token",
    "secret",
    "pass",
    "session",
    "signature",
    "credential",
    "jwt",
    "assertion",
    "websocket-protocol",
];

/// The header's lines as one text, if the request has it.
pub fn value(redaction: &Redaction, request: &Attributes, name: &HeaderName) -> Option<Cow<'static, str>> {
    let lines = Vec::from_iter(request.head.headers.get_all(name).iter().map(|line| line.as_bytes()));
    let joined = (!lines.is_empty()).then(|| lines.join(&b", "[..]))?;
    // A header such as `Referer` holds an address, and queries and parameters are never logged.
    let is_address = joined.starts_with(b"/") || joined.starts_with(b"http");
    let end = joined.iter().position(|byte| is_address && b"?#;".contains(byte));
    let shown = &joined[..end.unwrap_or(joined.len())];
    let is_secret = CREDENTIAL_WORDS.iter().any(|word| name.as_str().contains(word))
        || redaction.hides_header(name)
        || (is_address && (redaction.hides_addresses() || shown.contains(&b'@')))
        || redaction.holds_key(request, shown);
    Some(match is_secret {
        true => MASK.into(),
        false => String::from_utf8_lossy(&shown[..shown.len().min(LONGEST_LOGGED)]).into_owned().into(),
    })
}

/// The trace id in a valid W3C `traceparent`.
pub fn trace_id(traceparent: &str) -> Option<&str> {
    let mut fields = traceparent.split('-');
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let [version, trace, parent, flags] =
        [2, 32, 16, 2].map(|length| fields.next().filter(|field| field.len() == length && is_hex(field)));
    let is_set = |id: &&str| id.bytes().any(|digit| digit != b'0');
    let is_valid = version? != "ff" && is_set(&parent?) && flags.is_some();
    trace.filter(is_set).filter(|_| is_valid)
}
