//! Rewrites a client's request into the upstream's, and the response back.

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version};
use smallvec::SmallVec;

use super::connection::{Connection, address_value};
use super::redirect::{self, Origin};
use crate::admission::{Arrival, TemplateValues, X_FORWARDED_FOR};
use crate::canonical::path::with_query;
use crate::config::Route;
use crate::grpc::is_grpc;
use crate::hop_by_hop;
use crate::route::{forwarded_target, stripped_prefix};
use crate::upstream::ResponseBody;

const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// `resolved_path` is the path without its dot segments, if it had any.
pub fn prepare_request<B>(
    request: &mut Request<B>,
    resolved_path: Option<String>,
    arrival: Arrival,
    connection: &Connection,
    route: &Route,
    values: &TemplateValues,
) -> Origin {
    let (resolved, query) = (resolved_path.as_deref().unwrap_or(request.uri().path()), request.uri().query());
    let prefix = stripped_prefix(route, resolved).map_or(String::new(), String::from);
    // Routing has refused a request whose rewrite fails, and any other target is no longer than was sent.
    let changed = forwarded_target(route, resolved, query).ok().flatten();
    if let Some(Ok(target)) = changed.or_else(|| Some(with_query(resolved_path?, query))).map(Uri::try_from) {
        *request.uri_mut() = target;
    }
    let scheme = match connection.tls {
        true => const { HeaderValue::from_static("https") },
        false => const { HeaderValue::from_static("http") },
    };
    let can_switch = request.version() == Version::HTTP_11;

    let headers = request.headers_mut();
    headers.reserve(4);
    let peer = connection.peer_text();
    let chain = arrival.forwarded.then(|| forwarded_for(headers, peer)).flatten();
    headers.insert(&X_FORWARDED_FOR, chain.unwrap_or_else(|| peer.clone()));
    let is_peer = arrival.address == connection.peer;
    headers.insert(X_REAL_IP, if is_peer { peer.clone() } else { address_value(arrival.address) });
    // Only a trusted proxy's values are still here, and it was nearer to the client.
    let https = headers.entry(X_FORWARDED_PROTO).or_insert(scheme).as_bytes().starts_with(b"https");
    let mut origin = Origin { https, host: SmallVec::new(), prefix };
    if let Some(host) = arrival.host {
        origin.host.extend_from_slice(headers.entry(X_FORWARDED_HOST).or_insert(host).as_bytes());
    }
    if can_switch {
        restore_upgrade(arrival.upgrade, headers);
    }
    values.edit(&route.request_headers, headers);
    origin
}

/// Every earlier hop's entry and then ours, on one line, as some servers read only the first.
fn forwarded_for(headers: &HeaderMap, ours: &HeaderValue) -> Option<HeaderValue> {
    let earlier = headers.get_all(&X_FORWARDED_FOR).iter().filter(|line| !line.is_empty());
    let lines: Vec<_> = earlier.chain([ours]).map(HeaderValue::as_bytes).collect();
    lines.join(&b", "[..]).try_into().ok()
}

/// Returns whether it answers a gRPC call.
pub fn prepare_response(response: &mut Response<Box<ResponseBody>>, origin: &Origin) -> bool {
    let (mut grpc, mut has_link) = (false, false);
    let upgrade = hop_by_hop::strip(response.headers_mut(), &[], |name, value| {
        match name {
            "content-type" => grpc = is_grpc(value),
            "location" | "content-location" | "refresh" => has_link = true,
            _ => {}
        }
        !is_internal(name)
    });
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        restore_upgrade(upgrade, response.headers_mut());
    }
    if has_link && let Some((server, address)) = response.body().server() {
        let server = server.clone();
        redirect::rewrite(response.headers_mut(), origin, &server, address);
    }
    grpc
}

/// Such a field is an instruction to nginx, and may name a private file or location.
pub fn is_internal(name: &str) -> bool {
    name.starts_with("x-accel-")
}

fn restore_upgrade(protocol: Option<HeaderValue>, headers: &mut HeaderMap) {
    if let Some(protocol) = protocol {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}
