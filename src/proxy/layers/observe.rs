//! The outermost layer: takes stock of a request as it arrives, and reports it as it leaves.

use std::convert::Infallible;

use futures_util::TryFutureExt;
use http::Response;

use super::Next;
use crate::identity::client_address;
use crate::proxy::Body;
use crate::proxy::exchange::Exchange;
use crate::proxy::reply::Audience;

pub fn observe(
    mut exchange: Box<Exchange>,
    mut next: impl Next,
) -> impl Future<Output = Result<Response<Body>, Infallible>> {
    let (view, peer) = (exchange.view(), exchange.connection.peer);
    let config = view.config();
    let headers = exchange.request.headers_mut();
    let seen = view.rulebook().screen.clean(headers, config.clients.trusts(peer));
    if seen.forwarding {
        exchange.address = client_address(&config.clients, peer, headers);
    }
    exchange.audience = Audience::of(&exchange.request, seen.grpc, &config.cors_origins);
    exchange.seen = seen;

    next.call(exchange).map_ok(|answer| answer.response)
}
