//! Refusing heads that two servers could read differently, and giving the rest one shape whichever
//! version of HTTP they came in.

use bytes::Bytes;
use http::header::{
    ALLOW, CONTENT_LENGTH, COOKIE, Entry, HOST, MAX_FORWARDS, RETRY_AFTER, TRANSFER_ENCODING,
};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};

use super::limits;
use crate::problem;

/// An answer given before the service hears of the request. With no detail, it has no body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal(pub StatusCode, pub &'static str);

impl Refusal {
    pub fn response(self) -> Response<Bytes> {
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = self.0;
        if !self.1.is_empty() {
            *response.body_mut() = problem::document(self.0, self.1);
            problem::label(response.headers_mut());
        }
        let headers = response.headers_mut();
        if self.0 == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(
                ALLOW,
                HeaderValue::from_static("GET, HEAD, POST, PUT, DELETE, OPTIONS, TRACE, PATCH"),
            );
        }
        if matches!(self.0, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            headers.insert(RETRY_AFTER, 1.into());
        }
        response
    }

    /// The whole response, for where there is no request for hyper to answer.
    pub fn to_http1(self) -> Vec<u8> {
        let (head, body) = self.response().into_parts();
        let mut bytes = format!("HTTP/1.1 {}\r\n", head.status).into_bytes();
        for (name, value) in &head.headers {
            bytes.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
        bytes.extend(format!("content-length: {}\r\nconnection: close\r\n\r\n", body.len()).bytes());
        bytes.extend(body);
        bytes
    }
}

const fn bad(detail: &'static str) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, detail)
}

const BAD_HOST: Refusal = bad("The host is not a name or address with an optional port.");

pub fn normalize<B>(request: &mut Request<B>, has_body: bool) -> Result<(), Refusal> {
    if request.method() == Method::CONNECT {
        return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not served."));
    }
    let target = request.uri().path_and_query().map_or("", PathAndQuery::as_str);
    if target.len() > limits::TARGET_BYTES {
        return Err(Refusal(StatusCode::URI_TOO_LONG, "The target is over 16 KiB."));
    }
    if !target.starts_with('/') && (target != "*" || request.method() != Method::OPTIONS) {
        return Err(bad("The target is not a path."));
    }
    if has_body {
        let mut codings = request.headers().get_all(TRANSFER_ENCODING).iter();
        let is_plain = codings.next().is_none_or(|it| it.as_bytes().eq_ignore_ascii_case(b"chunked"));
        if !is_plain || codings.next().is_some() {
            return Err(bad("Transfer-Encoding may only be chunked, once."));
        }
    }
    if request.version() == Version::HTTP_2 {
        trim_values(request.headers_mut());
        join_cookies(request.headers_mut());
        settle_length(request, has_body);
    }
    settle_host(request)?;
    count_hop(request)
}

/// `OPTIONS` and `TRACE` go only as far as `Max-Forwards` says (RFC 9110, section 7.6.2).
fn count_hop<B>(request: &mut Request<B>) -> Result<(), Refusal> {
    let as_last_hop = match *request.method() {
        Method::OPTIONS => Refusal(StatusCode::OK, ""),
        // An echo would show a script the cookies and credentials that its browser added.
        Method::TRACE => Refusal(StatusCode::NOT_IMPLEMENTED, "The proxy does not answer TRACE itself."),
        _ => return Ok(()),
    };
    let hops = request.headers().get(MAX_FORWARDS).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
    if let Some(hops) = hops {
        request.headers_mut().insert(MAX_FORWARDS, hops.checked_sub(1).ok_or(as_last_hop)?.into());
    }
    Ok(())
}

/// An HTTP/1 server would drop the spaces around a value, and so read another key than we did.
fn trim_values(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        let trimmed = value.as_bytes().trim_ascii();
        if trimmed.len() < value.len()
            && let Ok(trimmed) = HeaderValue::from_bytes(trimmed)
        {
            *value = trimmed;
        }
    }
}

/// HTTP/1 servers want the length once, and some want it even for an empty `POST`, which HTTP/2
/// marks by ending the stream. The h2 crate has already refused lengths that differ.
fn settle_length<B>(request: &mut Request<B>, has_body: bool) {
    let expects_body = matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH);
    match request.headers_mut().entry(CONTENT_LENGTH) {
        Entry::Occupied(mut lengths) => _ = lengths.insert(lengths.get().clone()),
        Entry::Vacant(length) if expects_body && !has_body => _ = length.insert(0.into()),
        Entry::Vacant(_) => {}
    }
}

fn settle_host<B>(request: &mut Request<B>) -> Result<(), Refusal> {
    let mut hosts = request.headers().get_all(HOST).iter();
    let host = hosts.next().map(HeaderValue::as_bytes);
    if hosts.next().is_some() {
        return Err(bad("The request has more than one Host."));
    }
    let in_target = request.uri().authority().map(Authority::as_str);
    match (request.version(), host, in_target) {
        (Version::HTTP_11, None, _) | (Version::HTTP_2, None, None) => {
            return Err(bad("The request has no Host."));
        }
        (Version::HTTP_2, Some(host), Some(other)) if !host.eq_ignore_ascii_case(other.as_bytes()) => {
            return Err(bad("Host and :authority differ."));
        }
        _ => {}
    }
    if !in_target.map(str::as_bytes).or(host).is_none_or(is_host) {
        return Err(BAD_HOST);
    }
    // A host in the target wins (RFC 9112, section 3.2.2).
    if let Some(host) = in_target {
        let host = HeaderValue::from_str(host).map_err(|_| BAD_HOST)?;
        request.headers_mut().insert(HOST, host);
        let path = std::mem::take(request.uri_mut()).into_parts().path_and_query;
        *request.uri_mut() = path.map(Into::into).unwrap_or_default();
    }
    Ok(())
}

fn is_host(host: &[u8]) -> bool {
    let (name, port) = match host.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if host[colon] == b':' => (&host[..colon], &host[colon + 1..]),
        _ => (host, &[][..]),
    };
    let is_name = match name {
        [] => false,
        [b'[', address @ .., b']'] => {
            str::from_utf8(address).is_ok_and(|it| it.parse::<std::net::Ipv6Addr>().is_ok())
        }
        _ => name.iter().all(|&it| it.is_ascii_alphanumeric() || matches!(it, b'.' | b'-' | b'_' | b'~')),
    };
    is_name && port.len() <= 5
}

/// HTTP/2 may split `Cookie`, which HTTP/1 servers expect whole (RFC 9113, section 8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs = headers.get_all(COOKIE);
    if crumbs.iter().nth(1).is_some() {
        let joined = Vec::from_iter(crumbs.iter().map(HeaderValue::as_bytes)).join(&b"; "[..]);
        if let Ok(joined) = HeaderValue::try_from(joined) {
            headers.insert(COOKIE, joined);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn hosts_as_clients_write_them_are_accepted() {
        for host in ["a", "API.example.com.:8080", "my_service", "10.0.0.1", "[::1]", "[::1]:80", "a:"] {
            assert!(is_host(host.as_bytes()), "{host}");
        }
        for host in ["", ":80", "a b", "a,b", "user@a", "a/b", "::1", "[a]", "a:b", "a:123456", "%61"] {
            assert!(!is_host(host.as_bytes()), "{host}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_accepted_host_is_an_authority_and_nothing_more(host in r"[a1:.@/\[\] %]{0,6}") {
            if is_host(host.as_bytes()) {
                prop_assert!(host.starts_with(host.parse::<Authority>()?.host()));
            }
        }
    }
}
