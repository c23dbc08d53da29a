//! Finds the request's route, and gives the response that route's header edits.

use std::borrow::Cow;

use http_body::Body;

use super::forward::{edit_headers, replace_path};
use super::{Answered, Next};
use crate::proxy::exchange::Exchange;
use crate::proxy::{Head, Rejection, Routed};

pub async fn route(mut exchange: Box<Exchange>, mut next: impl Next) -> Answered {
    let Ok(mut answer) = match assign(&mut exchange) {
        Ok(()) => next.call(exchange).await,
        Err(why) => Ok(exchange.reject(&why)),
    };
    if let Some(route) = answer.record.route {
        let edits = &answer.record.view.config().routes[route].response_headers;
        edit_headers(edits, answer.response.headers_mut());
    }
    Ok(answer)
}

fn assign(exchange: &mut Exchange) -> Result<(), Rejection> {
    let view = exchange.view();
    let head = Head::with_host(&exchange.request, exchange.seen.host.as_ref());
    let routed = view.rulebook().route(&head);
    let found = routed.as_ref().ok().map(|routed| routed.route);
    exchange.record.routed(found, &head, exchange.address);

    let Routed { route, path } = routed?;
    exchange.route = route;
    if let Cow::Owned(resolved) = path {
        replace_path(exchange.request.uri_mut(), resolved);
    }
    // A declared length is refused here, before it costs the client anything.
    match view.config().routes[route].max_body {
        Some(most) if exchange.request.body().size_hint().lower() > most => {
            Err(Rejection::BodyTooLarge(most))
        }
        _ => Ok(()),
    }
}
