//! What a limit, a plan, a route or an upstream may be called, and which headers may be named.

use http::HeaderName;

pub(crate) const MAX_NAME_LENGTH: usize = 128;

/// Names go into metric labels, response headers and Redis keys, where these characters are syntax.
pub(crate) fn fits_a_name(c: char) -> bool {
    !c.is_control() && !"\"\\{}".contains(c)
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if name.trim().is_empty() || name.chars().count() > MAX_NAME_LENGTH || !name.chars().all(fits_a_name) {
        return Err(format!(
            "a name is 1 to {MAX_NAME_LENGTH} printable characters, without \", \\, {{ or }}"
        ));
    }
    Ok(())
}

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

pub(crate) fn parse_header_name(text: &str) -> Result<HeaderName, &'static str> {
    let name: HeaderName = text.parse().map_err(|_| "is not a valid header name; write it like x-api-key")?;
    if CONNECTION_HEADERS.contains(&name.as_str()) {
        return Err("is a framing or hop-by-hop header, which only the proxy handles; remove it");
    }
    Ok(name)
}
