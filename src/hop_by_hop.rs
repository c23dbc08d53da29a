//! Fields that describe one connection and must not cross to the next (RFC 9110, 7.6.1).

use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

/// Drops the hop-by-hop fields, and in the same pass any other that `keep` turns down. Returns the
/// protocol that the message asks to switch to. Naming a `forwarding` field in `Connection` does not
/// drop it, which would hide where the message came from.
pub fn strip(
    headers: &mut HeaderMap,
    forwarding: &[HeaderName],
    mut keep: impl FnMut(&str, &HeaderValue) -> bool,
) -> Option<HeaderValue> {
    let mut options = SmallVec::<[HeaderValue; 1]>::new();
    let mut upgrade = None;
    headers.retain(|name, value| match name.as_str() {
        "connection" => {
            if !value.as_bytes().eq_ignore_ascii_case(b"keep-alive") {
                options.push(value.clone());
            }
            false
        }
        "upgrade" => {
            upgrade = Some(value.clone());
            false
        }
        // gRPC servers insist on this one value, and trailers do pass through.
        "te" => {
            let wants_trailers = tokens(value).any(|token| token.eq_ignore_ascii_case("trailers"));
            *value = HeaderValue::from_static("trailers");
            wants_trailers
        }
        "keep-alive"
        | "transfer-encoding"
        | "proxy-connection"
        | "proxy-authenticate"
        | "proxy-authorization" => false,
        name => keep(name, value),
    });

    let mut switching = false;
    for option in options.iter().flat_map(tokens) {
        let is = |name: &str| option.eq_ignore_ascii_case(name);
        switching |= is("upgrade");
        if !FRAMING.into_iter().chain(forwarding.iter().map(HeaderName::as_str)).any(is) {
            headers.remove(option);
        }
    }
    upgrade.filter(|_| switching)
}

/// Naming one of these in `Connection` must not unframe a message.
const FRAMING: [&str; 3] = ["host", "content-length", "te"];

/// The items of a comma-separated value.
pub fn tokens(value: &HeaderValue) -> impl Iterator<Item = &str> {
    let items = value.as_bytes().split(|&byte| byte == b',');
    items.filter_map(|item| str::from_utf8(item.trim_ascii()).ok())
}
