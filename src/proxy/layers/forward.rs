//! The innermost service: sends the request to its upstream, or answers in the upstream's place.

use std::time::Instant;

use http::header::{CONNECTION, UPGRADE, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Uri, Version};

use super::Answered;
use crate::config::{HeaderEdits, Route, Target};
use crate::identity::X_FORWARDED_FOR;
use crate::proxy::exchange::{Answer, Exchange};
use crate::proxy::reply::Reply;
use crate::proxy::{Body, hop_by_hop};
use crate::route::stripped_path;
use crate::telemetry::Outcome;
use crate::upstream::{Downstream, Error, ResponseBody};

const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

pub async fn forward(mut exchange: Box<Exchange>) -> Answered {
    let view = exchange.view();
    let config = view.config();
    let route = &config.routes[exchange.route];
    let (mut upstream, outcome) = match (exchange.diverted_to, &route.target) {
        (Some(other), _) => (other, Outcome::Limited),
        (None, Target::Upstream(upstream)) => (*upstream, Outcome::Forwarded),
        (None, Target::Respond(respond)) => {
            let (reply, outcome) = (Reply::default().configured(respond), Outcome::Responded);
            return Ok(Answer::own(reply, &exchange.audience, outcome, exchange.record));
        }
    };
    prepare(&mut exchange, route);
    let sent = exchange.record.line.is_some().then(Instant::now);

    let breaker = |upstream: usize| config.upstreams[upstream].circuit_breaker.as_ref();
    let fallback = |upstream| breaker(upstream)?.fallback.as_ref();
    // Fallbacks may name each other, so the way ends once it could have passed every upstream.
    let mut detours = 0..config.upstreams.len();
    let result = loop {
        let downstream = Downstream {
            connection: &exchange.connection.upstream,
            address: exchange.address,
            config,
            has_left: &|| false,
        };
        let result = view.pools[upstream]
            .send(exchange.request, route.max_body, &view.trailer_screen, downstream)
            .await;
        match (result, fallback(upstream)) {
            (Err(Error::BreakerOpen { request, .. }), Some(&Target::Upstream(other)))
                if detours.next().is_some() =>
            {
                (exchange.request, upstream) = (*request, other);
            }
            (result, _) => break result,
        }
    };

    let mut record = exchange.record;
    if let (Some(line), Some(sent)) = (&mut record.line, sent) {
        line.text("upstream", &config.upstreams[upstream].name);
        line.millis("upstream_ms", sent.elapsed());
    }
    let (reply, outcome) = match (result, fallback(upstream)) {
        (Ok(mut response), _) => {
            clean(&mut response);
            record.ends(response.status(), outcome);
            let response = response.map(Body::passed);
            return Ok(Box::new(Answer { response, record }));
        }
        (Err(Error::BreakerOpen { wait, .. }), Some(Target::Respond(respond))) => {
            let wait = crate::clock::micros(wait);
            (Reply::default().degraded(respond, wait), Outcome::Responded)
        }
        (Err(error), _) => {
            tracing::debug!(upstream = config.upstreams[upstream].name, %error, "a request failed");
            record.failed(&error);
            (Reply::default().upstream_failure(&error), Outcome::Error)
        }
    };
    Ok(Answer::own(reply, &exchange.audience, outcome, record))
}

/// Turns the client's request into the upstream's.
fn prepare(exchange: &mut Exchange, route: &Route) {
    let Exchange { request, connection, seen, .. } = exchange;
    if let Some(rest) = stripped_path(route, request.uri().path()) {
        replace_path(request.uri_mut(), rest);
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
        let chain = seen.forwarding.then(|| chained(headers, &name, &ours));
        headers.insert(name, chain.flatten().unwrap_or(ours));
    };
    add_hop(X_FORWARDED_FOR, connection.peer_text().clone());
    add_hop(VIA, via);
    // Only a trusted proxy's values are still here, and it was nearer to the client.
    headers.entry(X_FORWARDED_PROTO).or_insert(scheme);
    if let Some(host) = seen.host.take() {
        headers.entry(X_FORWARDED_HOST).or_insert(host);
    }
    if can_switch {
        restore_upgrade(seen.upgrade.take(), headers);
    }
    edit_headers(&route.request_headers, headers);
}

/// Every earlier hop's entry and then ours, on one line, as some servers read only the first.
fn chained(headers: &HeaderMap, name: &HeaderName, ours: &HeaderValue) -> Option<HeaderValue> {
    let earlier = headers.get_all(name).iter().filter(|line| !line.is_empty());
    let lines: Vec<_> = earlier.chain([ours]).map(HeaderValue::as_bytes).collect();
    lines.join(&b", "[..]).try_into().ok()
}

/// Turns the upstream's response into the client's.
fn clean(response: &mut Response<Box<ResponseBody>>) {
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

pub fn edit_headers(edits: &HeaderEdits, headers: &mut HeaderMap) {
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
pub fn replace_path(uri: &mut Uri, mut path: String) {
    if let Some(query) = uri.query() {
        path.extend(["?", query]);
    }
    if let Ok(replaced) = path.try_into() {
        *uri = replaced;
    }
}
