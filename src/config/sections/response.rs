//! Fixed responses and header edits.

use std::fmt::{self, Formatter};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::prose::joined;
use crate::config::declare::*;
use crate::config::model::{HeaderEdits, Respond, parse_header_name};

section!(RespondFields {
    status: u16 = number(200, 599), "Default 200, but 429 in on_limit and 503 in fallback.";
    headers: HeaderMap = header_map(), "Header values by name.";
    body: Bytes = text().read_by(body).or_value(Bytes::new()), "Default empty.";
});

section!(HeaderEditFields {
    set: HeaderMap = header_map(), "Values by name, replacing any that are there.";
    remove: Vec<HeaderName> = parsed(parse_header_name).list(), "Header names.";
});

pub fn respond(fields: &RespondFields, default_status: StatusCode) -> Result<Respond> {
    let status = fields
        .status
        .read(|code| StatusCode::from_u16(code).map_err(|why| fields.status.error(why.to_string())))?;
    let (status, body) = (status.unwrap_or(default_status), fields.body.get()?);
    if !body.is_empty() && matches!(status.as_u16(), 204 | 205 | 304) {
        return Err(fields
            .body
            .error(format!("has no effect, as a {} response has no body", status.as_u16())));
    }
    Ok(Respond { status, headers: fields.headers.get()?, body })
}

fn body(node: &Node) -> Result<Bytes> {
    node.text()
        .map(|body| body.to_owned().into())
        .map_err(|_| node.error("a body is text; put quotes around it"))
}

pub fn header_edits() -> Type<HeaderEdits> {
    HeaderEditFields::mapping().then(edits).or_value(HeaderEdits::default())
}

fn edits(fields: HeaderEditFields) -> Result<HeaderEdits> {
    let (set, remove) = (fields.set.get()?, fields.remove.get()?);
    for (name, node) in remove.iter().zip(fields.remove.written.iter().flat_map(Node::items)) {
        if set.contains_key(name) {
            return Err(node.error("has no effect, as `set` replaces this header; keep one"));
        } else if name == http::header::HOST {
            return Err(node.error("every request needs a Host; use `set` to change it"));
        }
    }
    Ok(HeaderEdits { set, remove })
}

fn header_map() -> Type<HeaderMap> {
    text().list().by_name().read_by(headers).or_value(HeaderMap::new())
}

fn headers(node: &Node) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for entry in node.entries()? {
        let name = parse_header_name(entry.key()).map_err(|why| entry.error(format!("this {why}")))?;
        if headers.contains_key(&name) {
            return Err(entry
                .error("this header is repeated in another letter case; keep one, with a list of values"));
        }
        for value in text().read_by(header_value).one_or_more().read(entry)? {
            headers.try_append(&name, value).map_err(|_| entry.error("too many headers"))?;
        }
    }
    Ok(headers)
}

/// The text is not echoed: it may be a credential for the upstream.
fn header_value(node: &Node) -> Result<HeaderValue> {
    node.text()?
        .trim()
        .parse()
        .map_err(|_| node.error("a header value is one line with no control characters"))
}

pub fn describe_edits(f: &mut Formatter<'_>, side: &str, edits: &HeaderEdits) -> fmt::Result {
    for (verb, names) in [("Sets", joined(edits.set.keys(), ", ")), ("Removes", joined(&edits.remove, ", "))]
    {
        if !names.is_empty() {
            writeln!(f, "    {verb} the {side}'s {names}.")?;
        }
    }
    Ok(())
}
