//! A limit as tower middleware, answering as the proxy does.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::CONTENT_TYPE;
use http::{Request, Response};
use tower::{Layer, Service};

use super::limit::{Key, Limit};
use crate::admission::{Action, Reply, ReplyFormat, Responder};
use crate::body::Body;
use crate::config::RateLimitHeaders;
use crate::grpc::is_grpc;

/// Charges each request 1 under the key that `F` reads from it, and answers 429 past the limit.
///
/// ```
/// use std::convert::Infallible;
/// use std::time::Duration;
/// use bytes::Bytes;
/// use http::{Request, Response};
/// use http_body_util::Full;
/// use tidegate::embed::{Budget, Key, LimitLayer, Rate, Store};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let rate = Rate { permits: 1, window: Duration::from_secs(3600) };
/// let limit = Store::memory().limit("per-user", Budget::SlidingWindow(rate))?;
/// let by_user = |request: &Request<()>| request.headers().get("x-user").map(Key::from);
/// let service = ServiceBuilder::new()
///     .layer(LimitLayer::new(limit, by_user))
///     .service_fn(async |_| Ok::<_, Infallible>(Response::new(Full::<Bytes>::from("hello"))));
///
/// let request = || Request::get("/").header("x-user", "alice").body(());
/// assert_eq!(service.clone().oneshot(request()?).await?.status(), 200);
/// assert_eq!(service.oneshot(request()?).await?.status(), 429);
/// # Ok(())
/// # }
/// ```
pub struct LimitLayer<F>(Arc<Middleware<F>>);

/// The service that a [`LimitLayer`] makes.
pub struct LimitService<S, F> {
    inner: S,
    middleware: Arc<Middleware<F>>,
}

struct Middleware<F> {
    limit: Limit,
    key_of: F,
    responder: Responder,
}

impl<F> LimitLayer<F> {
    /// Requests for which `key_of` returns `None` share one budget, so leaving a key out is no
    /// way past the limit.
    pub fn new(limit: Limit, key_of: F) -> Self {
        let responder = Responder::new(RateLimitHeaders { x_ratelimit: true, ietf: false }, 1);
        Self(Arc::new(Middleware { limit, key_of, responder }))
    }
}

impl<F> Clone for LimitLayer<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Clone, F> Clone for LimitService<S, F> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), middleware: self.middleware.clone() }
    }
}

impl<S, F> Layer<S> for LimitLayer<F> {
    type Service = LimitService<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        LimitService { inner, middleware: self.0.clone() }
    }
}

impl<S, F, In, Out> Service<Request<In>> for LimitService<S, F>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    F: Fn(&Request<In>) -> Option<Key> + Send + Sync + 'static,
    In: Send + 'static,
{
    type Response = Response<Body<Out>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The service that was polled ready is the one that must be called.
        let spare = self.inner.clone();
        let mut inner = mem::replace(&mut self.inner, spare);
        let middleware = self.middleware.clone();
        let key = (middleware.key_of)(&request).unwrap_or_else(|| Key::from(""));
        Box::pin(async move {
            let Middleware { limit, responder, .. } = &*middleware;
            let mut decision = limit.decide(key).await;
            let mut response = match decision.action() {
                Action::Admit => {
                    let reservation = decision.take_reservation();
                    inner.call(request).await?.map(|body| Body::passed(body).holding(reservation))
                }
                Action::Divert(_) | Action::TurnAway => {
                    let grpc = request.headers().get(CONTENT_TYPE).is_some_and(is_grpc);
                    let reply = responder.turn_away(&decision, Reply::default());
                    ReplyFormat::of(&request, grpc, &[]).render(reply).map(Body::from)
                }
            };
            responder.write_quota(&decision, response.headers_mut());
            Ok(response)
        })
    }
}
