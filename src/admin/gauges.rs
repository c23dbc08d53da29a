//! Upstream health and adaptive limits for Prometheus, read when it asks.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use super::health::upstreams;
use crate::replica::Replica;
use crate::telemetry::Metrics;

type ByName = Family<[(&'static str, String); 1], Gauge>;

pub struct Gauges {
    healthy_servers: ByName,
    breaker_open: ByName,
    adaptive_concurrency: ByName,
}

impl Gauges {
    pub fn register(metrics: &Metrics) -> Self {
        let gauge = |name, help| {
            let family = ByName::default();
            metrics.register(|registry| registry.register(name, help, family.clone()));
            family
        };
        Self {
            healthy_servers: gauge(
                "tidegate_upstream_healthy_servers",
                "Addresses of an upstream that are in use",
            ),
            breaker_open: gauge(
                "tidegate_upstream_breaker_open",
                "1 from when a circuit breaker opens until a probe closes it",
            ),
            adaptive_concurrency: gauge(
                "tidegate_adaptive_concurrency",
                "Requests in flight that an adaptive limit allows on this replica",
            ),
        }
    }

    pub fn refresh(&self, replica: &Replica) {
        // A reload may have removed some.
        self.healthy_servers.clear();
        self.breaker_open.clear();
        self.adaptive_concurrency.clear();
        for limit in replica.snapshot().rulebook.limits() {
            if let Some(slots) = replica.limiter.adaptive_concurrency(&limit.plans[0].rule) {
                self.adaptive_concurrency
                    .get_or_create(&[("limit", limit.config.name.clone())])
                    .set(slots as i64);
            }
        }
        for upstream in upstreams(replica) {
            let labels = [("upstream", upstream.name)];
            self.healthy_servers.get_or_create(&labels).set(upstream.healthy as i64);
            self.breaker_open.get_or_create(&labels).set(upstream.breaker_open.into());
        }
    }
}
