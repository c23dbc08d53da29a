//! Fixed responses and header edits.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::config::error::Result;
use crate::config::vocabulary::{HEADER_EDITS, RESPOND};
use crate::config::yaml::Node;
use crate::config::{HeaderEdits, Respond};

/// They describe one connection or one message's framing, so only the proxy may write them.
const CONNECTION_HEADERS: [&str; 10] = [
    "connection",
    "content-length",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn respond(node: &Node, default_status: StatusCode) -> Result<Respond> {
    let fields = node.fields(&RESPOND)?;
    let status = fields.or("status", default_status, |node| {
        StatusCode::from_u16(node.number(200, 599)?).map_err(|why| node.error(why.to_string()))
    })?;
    let body = fields.or("body", "", |node| {
        let body = node.text().map_err(|_| node.error("a body is text; put quotes around it"))?;
        if !body.is_empty() && matches!(status.as_u16(), 204 | 205 | 304) {
            return Err(node.error(format!("has no effect, as a {} response has no body", status.as_u16())));
        }
        Ok(body)
    })?;
    Ok(Respond {
        status,
        headers: fields.or("headers", HeaderMap::new(), headers)?,
        body: Bytes::from(body.to_owned()),
    })
}

pub fn header_edits(node: &Node) -> Result<HeaderEdits> {
    let fields = node.fields(&HEADER_EDITS)?;
    let set = fields.or("set", HeaderMap::new(), headers)?;
    let remove = fields.list("remove", |node| match header_name(node)? {
        name if set.contains_key(&name) => {
            Err(node.error("has no effect, as `set` replaces this header; keep one"))
        }
        name if name == http::header::HOST => {
            Err(node.error("every request needs a Host; use `set` to change it"))
        }
        name => Ok(name),
    })?;
    Ok(HeaderEdits { set, remove })
}

fn headers(node: &Node) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for entry in node.entries()? {
        let name = parse_header_name(entry.key()).map_err(|why| entry.error(format!("this {why}")))?;
        if headers.contains_key(&name) {
            return Err(entry
                .error("this header is repeated in another letter case; keep one, with a list of values"));
        }
        for value in entry.one_or_more(header_value)? {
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

pub fn header_name(node: &Node) -> Result<HeaderName> {
    node.parsed(parse_header_name)
}

pub fn parse_header_name(text: &str) -> std::result::Result<HeaderName, &'static str> {
    let name: HeaderName = text.parse().map_err(|_| "is not a valid header name; write it like x-api-key")?;
    if CONNECTION_HEADERS.contains(&name.as_str()) {
        return Err("is a framing or hop-by-hop header, which only the proxy handles; remove it");
    }
    Ok(name)
}
