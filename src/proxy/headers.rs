//! Rewrites a client's request into the upstream's, and the response back.

use http::header::{CONNECTION, UPGRADE, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version};

use super::connection::Connection;
use crate::admission::{Arrival, X_FORWARDED_FOR};
use crate::config::{HeaderEdits, Route};
use crate::hop_by_hop;
use crate::route::stripped_path;

const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// `resolved_path` is the path without its dot segments, if it had any.
pub fn prepare_request<B>(
    request: &mut Request<B>,
    resolved_path: Option<String>,
    arrival: Arrival,
    connection: &Connection,
    route: &Route,
) {
    let stripped = stripped_path(route, resolved_path.as_deref().unwrap_or(request.uri().path()));
    if let Some(path) = stripped.or(resolved_path) {
        replace_path(request.uri_mut(), path);
    }
    let via = match request.version() {
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 tidegate") },
        Version::HTTP_2 => const { HeaderValue::from_static("2 tidegate") },
        _ => const { HeaderValue::from_static("1.1 tidegate") },
    };
    let scheme = match connection.tls {
        true => const { HeaderValue::from_static("https") },
        false => const { HeaderValue::from_static("http") },
    };
    let can_switch = request.version() == Version::HTTP_11;

    let headers = request.headers_mut();
    headers.reserve(4);
    let mut add_hop = |name, ours| {
        let chain = arrival.forwarded.then(|| chained(headers, &name, &ours));
        headers.insert(name, chain.flatten().unwrap_or(ours));
    };
    add_hop(X_FORWARDED_FOR.clone(), connection.peer_text().clone());
    add_hop(VIA, via);
    // Only a trusted proxy's values are still here, and it was nearer to the client.
    headers.entry(X_FORWARDED_PROTO).or_insert(scheme);
    if let Some(host) = arrival.host {
        headers.entry(X_FORWARDED_HOST).or_insert(host);
    }
    if can_switch {
        restore_upgrade(arrival.upgrade, headers);
    }
    edit(&route.request_headers, headers);
}

/// Every earlier hop's entry and then ours, on one line, as some servers read only the first.
fn chained(headers: &HeaderMap, name: &HeaderName, ours: &HeaderValue) -> Option<HeaderValue> {
    let earlier = headers.get_all(name).iter().filter(|line| !line.is_empty());
    let lines: Vec<_> = earlier.chain([ours]).map(HeaderValue::as_bytes).collect();
    lines.join(&b", "[..]).try_into().ok()
}

pub fn prepare_response<B>(response: &mut Response<B>) {
    let upgrade = hop_by_hop::strip(response.headers_mut(), &[], |_, _| true);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        restore_upgrade(upgrade, response.headers_mut());
    }
}

fn restore_upgrade(protocol: Option<HeaderValue>, headers: &mut HeaderMap) {
    if let Some(protocol) = protocol {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

pub fn edit(edits: &HeaderEdits, headers: &mut HeaderMap) {
    if edits.remove.is_empty() && edits.set.is_empty() {
        return;
    }
    for name in edits.remove.iter().chain(edits.set.keys()) {
        headers.remove(name);
    }
    for (name, value) in &edits.set {
        headers.append(name, value.clone());
    }
}

/// `path` is made of pieces of the one it replaces and is no longer, so it is valid too.
fn replace_path(uri: &mut Uri, mut path: String) {
    if let Some(query) = uri.query() {
        path.extend(["?", query]);
    }
    if let Ok(replaced) = path.try_into() {
        *uri = replaced;
    }
}
