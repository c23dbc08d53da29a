//! Who may use the dashboard and API.
//!
//! Loopback keeps other machines out, but not other sites open in the operator's browser. Such a
//! site can post to us, and can point its own name at us to read the answers. So without a token,
//! a request must name us by an address and come from our own page. With a token neither check is
//! needed, because a browser never sends the token by itself.

use std::net::IpAddr;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, Method, Request};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;

use super::reply::Problem;
use crate::config::Secret;

/// Room for any key that fits in a request's head.
const MAX_BODY_BYTES: usize = 256 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub fn authorize(headers: &HeaderMap, token: Option<&Secret>, on_loopback: bool) -> Result<(), Problem> {
    if let Some(Secret(token)) = token {
        let (scheme, given) = text(headers, AUTHORIZATION).split_once(' ').unwrap_or_default();
        let matches = bool::from(given.trim().as_bytes().ct_eq(token.trim().as_bytes()));
        let granted = matches && scheme.eq_ignore_ascii_case("bearer");
        return granted.then_some(()).ok_or(Problem::NoToken);
    }

    let host = text(headers, HOST);
    let own_page = text(headers, ORIGIN).strip_prefix("http://") == Some(host);
    if !on_loopback {
        Err(Problem::Exposed)
    } else if !cannot_be_rebound(host) {
        Err(Problem::ForeignHost)
    } else if headers.contains_key(ORIGIN) && !own_page {
        Err(Problem::ForeignOrigin)
    } else {
        Ok(())
    }
}

fn cannot_be_rebound(host: &str) -> bool {
    host.parse().is_ok_and(|authority: Authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

pub fn require_method(request: &Request<Incoming>, wanted: Method) -> Result<(), Problem> {
    let given = match request.method() {
        &Method::HEAD => &Method::GET,
        other => other,
    };
    (given == wanted).then_some(()).ok_or(Problem::WrongMethod(wanted))
}

/// Insists on the JSON media type, which no form can send.
pub async fn json_body<T: DeserializeOwned>(request: Request<Incoming>) -> Result<T, Problem> {
    let media_type = text(request.headers(), CONTENT_TYPE).split(';').next();
    if !media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json")) {
        return Err(Problem::NotJson);
    }
    let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect();
    match tokio::time::timeout(BODY_TIMEOUT, body).await {
        Ok(Ok(body)) => serde_json::from_slice(&body.to_bytes()).map_err(Problem::invalid),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Problem::TooLarge),
        Ok(Err(error)) => Err(Problem::invalid(error)),
        Err(_) => Err(Problem::Slow),
    }
}

/// Empty if the header is absent or not text.
fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(HeaderName, &str)]) -> HeaderMap {
        let parsed = pairs.iter().map(|(name, value)| (name.clone(), value.parse().unwrap()));
        parsed.collect()
    }

    #[test]
    fn without_a_token_only_our_own_names_are_served() {
        let answer = |host| authorize(&headers(&[(HOST, host)]), None, true);
        for host in ["127.0.0.1:4290", "LocalHost:1", "[::1]:4290", "localhost"] {
            assert_eq!(answer(host), Ok(()), "{host}");
        }
        for host in ["a.example", "localhost.a.example", "127.0.0.1.a.example:4290", ""] {
            assert_eq!(answer(host), Err(Problem::ForeignHost), "{host}");
        }
    }

    #[test]
    fn without_a_token_only_our_own_page_is_served() {
        let from = |origin| headers(&[(HOST, "localhost:4290"), (ORIGIN, origin)]);
        assert_eq!(authorize(&from("http://localhost:4290"), None, true), Ok(()));
        for origin in ["http://localhost:3000", "https://a.example", "null"] {
            assert_eq!(authorize(&from(origin), None, true), Err(Problem::ForeignOrigin));
        }
    }

    #[test]
    fn off_loopback_only_the_token_will_do() {
        let token = Secret("sesame".into());
        let with = |value| headers(&[(HOST, "127.0.0.1"), (AUTHORIZATION, value)]);
        assert_eq!(authorize(&with("Bearer sesame"), None, false), Err(Problem::Exposed));
        assert_eq!(authorize(&with("bearer  sesame"), Some(&token), false), Ok(()));
        for wrong in ["Bearer sesam", "Bearer sesame2", "Basic sesame", "Bearer ", ""] {
            assert_eq!(authorize(&with(wrong), Some(&token), true), Err(Problem::NoToken));
        }
    }
}
