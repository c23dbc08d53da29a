//! The request's way, as tower layers.
//!
//! Each is one function of the exchange and the next service. All state rides on the exchange, so
//! the stack has no size, is always ready, and compiles into a single unboxed future.

mod forward;
mod identify;
mod limit;
mod observe;
mod route;

use std::convert::Infallible;

use http::Response;
use tower::{Service, ServiceBuilder, service_fn};

use super::Body;
use super::exchange::{Answer, Exchange};

/// A failure is answered where it happens, so none is left to return.
type Answered = Result<Answer, Infallible>;

/// The rest of the stack, as a layer sees it.
trait Next: Service<Box<Exchange>, Response = Answer, Error = Infallible> + Copy {}

impl<S: Service<Box<Exchange>, Response = Answer, Error = Infallible> + Copy> Next for S {}

pub fn stack()
-> impl Service<Box<Exchange>, Response = Response<Body>, Error = Infallible, Future: 'static> {
    ServiceBuilder::new()
        .layer_fn(|next| service_fn(move |exchange| observe::observe(exchange, next)))
        .layer_fn(|next| service_fn(move |exchange| route::route(exchange, next)))
        .layer_fn(|next| service_fn(move |exchange| identify::identify(exchange, next)))
        .layer_fn(|next| service_fn(move |exchange| limit::limit(exchange, next)))
        .service_fn(forward::forward)
}
