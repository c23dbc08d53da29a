//! Keeps an upstream server's own address out of its redirects.
//!
//! A server that builds links from the address it listens on sends clients to a place that they
//! cannot reach and should not know of. Such a link gets the address that the client used, and
//! the path that leads there from outside.

use std::net::IpAddr;

use http::header::{CONTENT_LOCATION, LOCATION, REFRESH};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};
use smallvec::SmallVec;

use crate::admission::TemplateValues;
use crate::config::{Route, Server};

/// The scheme and host that a client used.
pub struct Origin {
    pub https: bool,
    /// A copy, since a clone would keep hyper from reusing its read buffer. Empty if there is none.
    pub host: SmallVec<[u8; 48]>,
    /// What `strip_prefix` took off the path.
    pub prefix: String,
}

/// Applies a route's `rewrite_location`.
pub fn replace(headers: &mut HeaderMap, route: &Route, values: &TemplateValues) {
    if route.rewrite_location.is_empty() {
        return;
    }
    change_links(headers, |url| {
        let (from, to) = route.rewrite_location.iter().find(|(from, _)| url.starts_with(from.as_bytes()))?;
        Some([values.header(&LOCATION, to)?.as_bytes(), &url[from.len()..]].concat())
    });
}

pub fn rewrite(headers: &mut HeaderMap, origin: &Origin, server: &Server, address: Option<IpAddr>) {
    change_links(headers, |url| rewritten(url, origin, server, address));
}

fn change_links(headers: &mut HeaderMap, change: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    for (name, value) in headers.iter_mut() {
        let url_start = match name {
            &LOCATION | &CONTENT_LOCATION => Some(0),
            // As in `5; url=http://...`.
            &REFRESH => {
                let text = value.as_bytes();
                let at_scheme = text.windows(4).position(|text| text.eq_ignore_ascii_case(b"http"));
                at_scheme.into_iter().chain(text.iter().position(|&byte| byte == b'/')).min()
            }
            _ => None,
        };
        let Some((before, url)) = url_start.map(|at| value.as_bytes().split_at(at)) else { continue };
        if let Some(changed) = change(url)
            && let Ok(changed) = HeaderValue::try_from([before, &changed].concat())
        {
            *value = changed;
        }
    }
}

/// `None` unless `url` names the server.
fn rewritten(url: &[u8], origin: &Origin, server: &Server, address: Option<IpAddr>) -> Option<Vec<u8>> {
    let (scheme, rest) = url.split_at(url.windows(2).position(|text| text == b"//")?);
    let usual_port = match &scheme.to_ascii_lowercase()[..] {
        b"http:" => 80,
        b"https:" => 443,
        b"" => [80, 443][usize::from(server.tls)],
        _ => return None,
    };
    let rest = &rest[2..];
    let (named, path) =
        rest.split_at(rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len()));
    let named = Authority::try_from(named).ok()?;
    // Of a list from several proxies, the first is the client's.
    let public =
        origin.host.split(|&byte| byte == b',').next().and_then(|host| Authority::try_from(host).ok());

    let host = named.host();
    let is_servers_host = match &public {
        _ if address.is_some() && host.trim_matches(['[', ']']).parse().ok() == address => true,
        // nginx puts its own port after the client's host. With no port, it is a move to HTTPS.
        Some(public) if host.eq_ignore_ascii_case(public.host()) => named.port().is_some(),
        _ => host.eq_ignore_ascii_case(&server.host),
    };
    if !is_servers_host || named.port_u16().unwrap_or(usual_port) != server.port {
        return None;
    }
    // Nothing leads from outside to what is not under the upstream's path.
    let inner = path
        .strip_prefix(server.path.as_bytes())
        .filter(|rest| matches!(rest.first(), None | Some(b'/' | b'?' | b'#')));
    let path = inner.map_or(path.into(), |inner| [origin.prefix.as_bytes(), inner].concat());
    let start = match public {
        Some(public) => format!("{}://{public}", if origin.https { "https" } else { "http" }),
        // The dot keeps a path that begins with two slashes from being read as a host.
        None if path.starts_with(b"//") => "/.".into(),
        None if path.starts_with(b"/") => String::new(),
        None => "/".into(),
    };
    Some([start.as_bytes(), &path].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen_by(client_host: &str, port: u16, url: &str) -> Option<String> {
        let origin = Origin { https: true, host: client_host.as_bytes().into(), prefix: String::new() };
        let server = Server { host: "app.internal".into(), port, ..Server::default() };
        let url = rewritten(url.as_bytes(), &origin, &server, Some([10, 0, 0, 1].into()))?;
        Some(String::from_utf8(url).unwrap())
    }

    #[test]
    fn a_link_to_the_server_gets_the_clients_origin() {
        for (port, url, public) in [
            (3000, "http://10.0.0.1:3000/a?b#c", "https://a.test/a?b#c"),
            (3000, "HTTP://App.Internal:3000", "https://a.test"),
            (3000, "//app.internal:3000?é", "https://a.test?é"),
            (3000, "http://a.test:3000/a/", "https://a.test/a/"),
            (80, "http://app.internal/a", "https://a.test/a"),
        ] {
            assert_eq!(seen_by("a.test", port, url).as_deref(), Some(public));
        }
        assert_eq!(seen_by("", 80, "http://10.0.0.1/a").as_deref(), Some("/a"));
        assert_eq!(seen_by("", 80, "http://10.0.0.1//b.test").as_deref(), Some("/.//b.test"));
    }

    #[test]
    fn any_other_link_is_left() {
        for url in [
            "/a",
            "/go?to=http://10.0.0.1/",
            "http://10.0.0.1:3000/",
            "http://10.0.0.10/",
            "http://app.internal.b.test/",
            "http://app.internal@b.test/",
            "http://a.test/",
            "ftp://10.0.0.1:80/",
            "http://",
        ] {
            assert_eq!(seen_by("a.test", 80, url), None, "{url}");
        }
    }
}
