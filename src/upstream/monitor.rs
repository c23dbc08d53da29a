//! Background work that keeps an upstream's endpoints up to date: name lookups and health checks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use http::header::USER_AGENT;
use http::{HeaderValue, Request};
use tokio::net::lookup_host;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::endpoint::{Address, Endpoint};
use super::endpoint_pool::EndpointPool;
use super::error::Error;
use super::servers::Upstream;
use super::upload::RequestBody;
use crate::config::{HealthCheck, Server};

const LOOK_UP_EVERY: Duration = Duration::from_secs(10);
const LOOK_UP_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A check may take its interval, or this if that is shorter.
const LEAST_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

impl Upstream {
    /// Starts lookups and health checks on this thread's runtime, unless they run already.
    /// They end when the upstream is dropped.
    pub fn start(self: &Arc<Self>) {
        if self.started.swap(true, Relaxed) {
            return;
        }
        if self.named_servers().next().is_some() {
            let mut was_failing = false;
            self.repeat(async move |upstream| {
                was_failing = !upstream.look_up(was_failing).await;
                if was_failing { LOOK_UP_AFTER_FAILURE } else { LOOK_UP_EVERY }
            });
        } else {
            self.endpoints.looked_up.cancel();
        }
        if let Some(check) = self.config.health_check.clone() {
            self.repeat(async move |upstream| {
                upstream.endpoints.looked_up.cancelled().await;
                let endpoints = upstream.endpoints.current();
                join_all(endpoints.iter().map(|it| upstream.check(it, &check))).await;
                check.interval
            });
        }
    }

    /// Runs `work` again after each pause that it returns.
    fn repeat(self: &Arc<Self>, mut work: impl AsyncFnMut(Arc<Self>) -> Duration + 'static) {
        let weak = Arc::downgrade(self);
        spawn_local(async move {
            while let Some(upstream) = weak.upgrade() {
                sleep(work(upstream).await).await;
            }
        });
    }

    fn named_servers(&self) -> impl Iterator<Item = &Server> {
        let servers = self.config.servers.iter();
        servers.filter(|server| Address::of(server).is_none())
    }

    /// True if every name resolved. One that did not keeps its last addresses.
    async fn look_up(&self, quietly: bool) -> bool {
        let lookups = self.named_servers().map(async |server| {
            let found = lookup_host((server.host.as_str(), server.port)).await;
            found
                .map(|found| self.endpoints.update(server, &Vec::from_iter(found)))
                .inspect_err(|cause| {
                    if !quietly {
                        tracing::warn!(name = server.host, %cause, "cannot resolve an upstream server");
                    }
                })
                .is_ok()
        });
        let resolved = join_all(lookups).await;
        self.endpoints.looked_up.cancel();
        !resolved.contains(&false)
    }

    async fn check(self: &Arc<Self>, endpoint: &Arc<Endpoint>, check: &HealthCheck) {
        let mut request = Request::new(RequestBody::default());
        *request.uri_mut() = check.path.clone().into();
        let agent = HeaderValue::from_static("tidegate-health-check");
        request.headers_mut().insert(USER_AGENT, agent);
        // A pool of its own, so that each check also proves that the server accepts connections.
        let pool = EndpointPool::new(self.clone(), endpoint.clone()).checkout(false);
        let exchange = async {
            let connection = pool.connect(self.config.protocol, false).await?;
            let sent = connection.send(&mut request, pool).await;
            sent.map_err(|failure| failure.error)
        };
        let limit = check.interval.max(LEAST_CHECK_TIMEOUT);
        endpoint.checked(match timeout(limit, exchange).await {
            Ok(Ok(response)) if response.status().as_u16() < 400 => Ok(()),
            Ok(Ok(response)) => Err(format!("status {}", response.status())),
            Ok(Err(Error::AtCapacity)) => return,
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("no answer in {limit:?}")),
        });
    }
}
