//! Works out whose budget the request draws on under each of its route's limits.

use futures_util::future::{Either, ready};

use super::{Answered, Next};
use crate::proxy::Head;
use crate::proxy::exchange::Exchange;

pub fn identify(mut exchange: Box<Exchange>, mut next: impl Next) -> impl Future<Output = Answered> {
    let rulebook = exchange.record.view.rulebook();
    let head = Head::with_host(&exchange.request, exchange.seen.host.as_ref());
    match rulebook.identify(exchange.route, &head, exchange.address) {
        Ok(accounts) => {
            exchange.accounts = accounts;
            Either::Left(next.call(exchange))
        }
        Err(why) => Either::Right(ready(Ok(exchange.reject(&why)))),
    }
}
