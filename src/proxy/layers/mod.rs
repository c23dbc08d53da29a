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
use std::task::{Context, Poll};

use http::Response;
use tower::{Service, ServiceBuilder};

use super::Body;
use super::exchange::{Answer, Exchange};

/// A failure is answered where it happens, so none is left to return.
type Answered = Result<Box<Answer>, Infallible>;

/// The rest of the stack, as a layer sees it.
trait Next: Service<Box<Exchange>, Response = Box<Answer>, Error = Infallible> + Copy {}

impl<S: Service<Box<Exchange>, Response = Box<Answer>, Error = Infallible> + Copy> Next for S {}

pub fn stack() -> impl Service<Box<Exchange>, Response = Response<Body>, Error = Infallible, Future: 'static>
{
    ServiceBuilder::new()
        .layer_fn(step(observe::observe))
        .layer_fn(step(route::route))
        .layer_fn(step(identify::identify))
        .layer_fn(step(limit::limit))
        .service_fn(forward::forward)
}

fn step<F: Copy, N>(function: F) -> impl Fn(N) -> Step<F, N> {
    move |next| Step { function, next }
}

/// A layer's function, applied to the service after it.
#[derive(Clone, Copy)]
struct Step<F, N> {
    function: F,
    next: N,
}

impl<F, N, Pending, Out> Service<Box<Exchange>> for Step<F, N>
where
    F: Fn(Box<Exchange>, N) -> Pending,
    N: Copy,
    Pending: Future<Output = Result<Out, Infallible>>,
{
    type Response = Out;
    type Error = Infallible;
    type Future = Pending;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, exchange: Box<Exchange>) -> Pending {
        (self.function)(exchange, self.next)
    }
}
