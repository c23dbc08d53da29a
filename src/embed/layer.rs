//! A limit as tower middleware, answering as the proxy does.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use tower::{Layer, Service};

use super::{Body, Key, Limit};
use crate::config::RateLimitHeaders;
use crate::limit::Outcome;
use crate::proxy::quota::Quota;
use crate::proxy::reply::{Audience, Reply, is_grpc, refusal_body};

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
pub struct LimitLayer<F>(Arc<Gate<F>>);

/// The service that a [`LimitLayer`] makes.
pub struct LimitService<S, F> {
    inner: S,
    gate: Arc<Gate<F>>,
}

struct Gate<F> {
    limit: Limit,
    key_of: F,
    quota: Quota,
    refusal: Bytes,
}

impl<F> LimitLayer<F> {
    /// Requests for which `key_of` returns `None` share one budget, so leaving a key out is no
    /// way past the limit.
    pub fn new(limit: Limit, key_of: F) -> Self {
        let style = RateLimitHeaders { x_ratelimit: !limit.rule.policy().shadow, ietf: false };
        Self(Arc::new(Gate {
            quota: Quota::new(&limit.name, &limit.rule, style),
            refusal: refusal_body(&[&limit.name]),
            limit,
            key_of,
        }))
    }
}

impl<F> Clone for LimitLayer<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Clone, F> Clone for LimitService<S, F> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), gate: self.gate.clone() }
    }
}

impl<S, F> Layer<S> for LimitLayer<F> {
    type Service = LimitService<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        LimitService { inner, gate: self.0.clone() }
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
        let gate = self.gate.clone();
        let key = (gate.key_of)(&request).unwrap_or_else(|| Key::from(""));
        Box::pin(async move {
            let decision = gate.limit.decide(key, 1).await;
            let reading = decision.readings[0];
            let mut response = match decision.outcome {
                Outcome::Admitted => inner.call(request).await?.map(Body::passed),
                Outcome::Refused => {
                    own(&request, Reply::default().refusal(gate.refusal.clone(), reading.wait))
                }
                Outcome::Unavailable => return Ok(own(&request, Reply::default().store_unavailable())),
                Outcome::Busy => return Ok(own(&request, Reply::default().store_busy())),
            };
            gate.quota.write(&reading, response.headers_mut());
            response.body_mut().hold(decision.charges);
            Ok(response)
        })
    }
}

fn own<In, Out>(request: &Request<In>, reply: Reply) -> Response<Body<Out>> {
    let grpc = request.headers().get(CONTENT_TYPE).is_some_and(is_grpc);
    Audience::of(request, grpc, &[]).address(reply).map(Body::from)
}
