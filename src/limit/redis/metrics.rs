//! The store's metrics. The gauges are read when Prometheus asks, so they are never stale.

use std::fmt;
use std::sync::Arc;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::topology::Topology;

pub fn register(registry: &mut Registry, topology: &Arc<Topology>, durations: &Histogram) {
    let flag = |read| Flag { topology: topology.clone(), read };
    registry.register(
        "tidegate_store_up",
        "Whether every Redis shard is answering",
        flag(Topology::is_whole),
    );
    registry.register(
        "tidegate_store_evicting",
        "Whether a Redis server will evict keys when its memory is full",
        flag(Topology::is_evicting),
    );
    registry.register(
        "tidegate_store_duration_seconds",
        "Time for one batch of checks in Redis",
        durations.clone(),
    );
}

struct Flag {
    topology: Arc<Topology>,
    read: fn(&Topology) -> bool,
}

impl EncodeMetric for Flag {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        encoder.encode_gauge(&i64::from((self.read)(&self.topology)))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

impl fmt::Debug for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Flag")
    }
}
