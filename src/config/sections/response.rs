//! Responses of our own, header edits, and the templates in both.

use std::fmt::{self, Formatter};

use http::header::{CONTENT_TYPE, LOCATION, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, StatusCode};
use indexmap::IndexSet;

use super::prose::joined;
use crate::config::declare::*;
use crate::config::model::{HeaderEdits, HeaderTemplates, Respond, Template, parse_header_name};

/// With these, a message's own headers still fit in a header map.
const MAX_HEADERS: usize = 1000;

section!(RespondFields {
    status: u16 = number(200, 599), "Default 200, but 429 in on_limit and 503 in fallback.";
    headers: HeaderTemplates = header_map(), "Header values by name, which may be templates.";
    body: String = text().read_by(body).or_value(String::new()), "Text or a template. Default empty.";
});

section!(HeaderEditFields {
    set: HeaderTemplates = header_map(), "Values or templates by name, replacing any that are there.";
    add: HeaderTemplates = header_map(), "The same, beside any that are there.";
    add_on_success: HeaderTemplates = header_map(), "The same, only to a response that is a success or a redirect.";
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
    let mut headers = fields.headers.get()?;
    let content_type =
        headers.iter().rfind(|(name, _)| name == CONTENT_TYPE).map(|(_, value)| value.to_string());
    let body = Template::body(content_type.as_deref().unwrap_or("text/plain"), &body);
    if matches!(body, Template::Pieces(_)) {
        // A browser that guessed the type could take a client's text for a page.
        for (name, value) in
            [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")]
        {
            if !headers.iter().any(|(written, _)| *written == name) {
                headers.push((name, Template::Fixed(HeaderValue::from_static(value))));
            }
        }
    }
    Ok(Respond { status, headers, body })
}

fn body(node: &Node) -> Result<String> {
    node.text().map(String::from).map_err(|_| node.error("a body is text; put quotes around it"))
}

pub fn header_edits() -> Type<HeaderEdits> {
    HeaderEditFields::mapping().then(edits).or_value(HeaderEdits::default())
}

fn edits(fields: HeaderEditFields) -> Result<HeaderEdits> {
    let (set, remove) = (fields.set.get()?, fields.remove.get()?);
    for (name, node) in remove.iter().zip(fields.remove.written.iter().flat_map(Node::items)) {
        if set.iter().any(|(replaced, _)| replaced == name) {
            return Err(node.error("has no effect, as `set` replaces this header; keep one"));
        } else if name == http::header::HOST {
            return Err(node.error("every request needs a Host; use `set` to change it"));
        }
    }
    let add = fields.add.get()?;
    if add.iter().any(|(name, _)| name == http::header::HOST) {
        return Err(fields.add.error("a request has one Host; use `set` to change it"));
    }
    Ok(HeaderEdits { set, add, add_on_success: fields.add_on_success.get()?, remove })
}

/// Replacements by the beginning that each replaces.
pub fn location_rewrites() -> Type<Vec<(String, Template<HeaderValue>)>> {
    let rewrite = |node: Node| {
        let to = Template::header(&LOCATION, node.text()?.trim());
        Ok((
            node.key().into(),
            to.ok_or_else(|| node.error("an address is one line with no control characters"))?,
        ))
    };
    text().then(rewrite).by_name()
}

fn header_map() -> Type<HeaderTemplates> {
    text().list().by_name().read_by(headers).or_value(Vec::new())
}

fn headers(node: &Node) -> Result<HeaderTemplates> {
    let mut headers = HeaderTemplates::new();
    for entry in node.entries()? {
        let name = parse_header_name(entry.key()).map_err(|why| entry.error(format!("this {why}")))?;
        if headers.iter().any(|(earlier, _)| *earlier == name) {
            return Err(entry
                .error("this header is repeated in another letter case; keep one, with a list of values"));
        }
        for value in text().one_or_more().read(entry)? {
            // The text is not echoed: it may be a credential for the upstream.
            let template = Template::header(&name, value.text()?.trim())
                .ok_or_else(|| value.error("a header value is one line with no control characters"))?;
            headers.push((name.clone(), template));
        }
        if headers.len() > MAX_HEADERS {
            return Err(entry.error(format!("too many headers; the most is {MAX_HEADERS}")));
        }
    }
    Ok(headers)
}

pub fn describe_edits(f: &mut Formatter<'_>, side: &str, edits: &HeaderEdits) -> fmt::Result {
    let names =
        |headers: &HeaderTemplates| joined(IndexSet::<_>::from_iter(headers.iter().map(|it| &it.0)), ", ");
    for (verb, names) in [
        ("Sets", names(&edits.set)),
        ("Adds to", names(&edits.add)),
        ("On success, adds to", names(&edits.add_on_success)),
        ("Removes", joined(&edits.remove, ", ")),
    ] {
        if !names.is_empty() {
            writeln!(f, "    {verb} the {side}'s {names}.")?;
        }
    }
    Ok(())
}
