//! Upstream health for Prometheus, read when it asks.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use super::health::upstreams;
use crate::replica::Replica;
use crate::telemetry::Metrics;

type ByUpstream = Family<[(&'static str, String); 1], Gauge>;

#[derive(Default)]
pub struct UpstreamGauges {
    healthy_servers: ByUpstream,
    breaker_open: ByUpstream,
}

impl UpstreamGauges {
    pub fn register(metrics: &Metrics) -> Self {
        let gauges = Self::default();
        metrics.register(|registry| {
            registry.register(
                "tidegate_upstream_healthy_servers",
                "Addresses of an upstream that are in use",
                gauges.healthy_servers.clone(),
            );
            registry.register(
                "tidegate_upstream_breaker_open",
                "1 from when a circuit breaker opens until a probe closes it",
                gauges.breaker_open.clone(),
            );
        });
        gauges
    }

    pub fn refresh(&self, replica: &Replica) {
        // A reload may have removed some.
        self.healthy_servers.clear();
        self.breaker_open.clear();
        for upstream in upstreams(replica) {
            let labels = [("upstream", upstream.name)];
            self.healthy_servers.get_or_create(&labels).set(upstream.healthy as i64);
            self.breaker_open.get_or_create(&labels).set(upstream.breaker_open.into());
        }
    }
}
