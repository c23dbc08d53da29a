//! The queue's and the store's metrics. They are read when Prometheus asks, so they are never stale.

use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use super::limiter::Limiter;

impl Limiter {
    pub fn register_metrics(&self, registry: &mut Registry) {
        let live = |kind, read: fn(&Self) -> u64| Live { limiter: self.clone(), kind, read };
        registry.register(
            "tidegate_queue_waiting",
            "Requests that wait for a slot or a turn",
            live(MetricType::Gauge, Self::waiting),
        );
        let Some(redis) = &self.redis else { return };
        registry.register(
            "tidegate_store_up",
            "Whether every Redis shard is answering",
            live(MetricType::Gauge, |limiter| (limiter.store_up() == Some(true)).into()),
        );
        registry.register(
            "tidegate_store_evicting",
            "Whether a Redis server will evict keys when its memory is full",
            live(MetricType::Gauge, |limiter| limiter.store_evicts().into()),
        );
        registry.register(
            "tidegate_store_lost_states",
            "Times that Redis had lost a client's count or ban, which this replica put back",
            live(MetricType::Counter, Self::lost_states),
        );
        registry.register(
            "tidegate_store_duration_seconds",
            "Time for one batch of checks in Redis",
            redis.durations.clone(),
        );
    }
}

struct Live {
    limiter: Limiter,
    kind: MetricType,
    read: fn(&Limiter) -> u64,
}

impl EncodeMetric for Live {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let value = (self.read)(&self.limiter);
        match self.kind {
            MetricType::Counter => ConstCounter::new(value).encode(encoder),
            _ => encoder.encode_gauge(&(value as i64)),
        }
    }

    fn metric_type(&self) -> MetricType {
        self.kind
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Live")
    }
}
