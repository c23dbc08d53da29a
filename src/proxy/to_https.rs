//! A listener's `redirect_to_https`.

use http::uri::Authority;
use http::{HeaderValue, StatusCode};

use crate::admission::{Head, Reply};
use crate::canonical::path::with_query;
use crate::config::Config;

/// `None` if the client did use HTTPS, as far as a trusted proxy. A redirect would then loop.
pub fn redirect(config: &Config, head: &Head) -> Option<Reply> {
    // Only a trusted proxy's value is still here.
    if head.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme.as_bytes().starts_with(b"https")) {
        return None;
    }
    Some(match location(config, head) {
        Some(location) => Reply::default().redirect(location),
        None => Reply::default().problem(StatusCode::BAD_REQUEST, "use HTTPS, and name a host"),
    })
}

fn location(config: &Config, head: &Head) -> Option<HeaderValue> {
    let authority: Authority = head.host.parse().ok()?;
    // A client that came by the usual port may have had it mapped to ours, as in a container. It
    // gets the usual port again.
    let secure = config.listen.iter().find(|listener| !listener.tls.is_empty());
    let port = match (authority.port_u16(), secure.map(|listener| listener.address.port())) {
        (None | Some(80), _) | (_, None | Some(0 | 443)) => String::new(),
        (_, Some(port)) => format!(":{port}"),
    };
    let path = if head.path.starts_with('/') { head.path } else { "/" };
    with_query(format!("https://{}{port}{path}", authority.host()), head.query).try_into().ok()
}
