//! The workers' counters under their Prometheus names.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::cells::{BUCKETS, Cells};

impl Collector for Cells {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        let help = "Requests answered, by who answered.";
        let mut family = counters(&mut page, "tidegate_requests", help)?;
        for row in self.requests() {
            let mut status = itoa::Buffer::new();
            let labels = [
                ("route", &*row.route),
                ("status", status.format(row.status)),
                ("outcome", row.outcome.as_str()),
            ];
            sample(&mut family, labels, row.count)?;
        }

        let help = "Responses that ended early, by which side broke off.";
        let mut family = counters(&mut page, "tidegate_responses_cut", help)?;
        for row in self.routes() {
            for (by, count) in [("upstream", row.cut_by_upstream), ("client", row.cut_by_client)] {
                sample(&mut family, [("route", &*row.route), ("by", by)], count)?;
            }
        }

        let limits = self.limits();
        let help = "What each limit decided.";
        let mut family = counters(&mut page, "tidegate_limit_decisions", help)?;
        for row in &limits {
            for (decision, count) in [
                ("allowed", row.allowed),
                ("delayed", row.delayed),
                ("refused", row.refused),
                ("shadow_refused", row.shadow_refused),
            ] {
                let labels = [("limit", &*row.limit), ("decision", decision)];
                sample(&mut family, labels, count)?;
            }
        }

        let help = "Requests that a concurrency limit refused, by why they got no slot.";
        let mut family = counters(&mut page, "tidegate_limit_shed", help)?;
        for row in limits.iter().filter(|row| row.shed.iter().any(|&(_, count)| count > 0)) {
            for (reason, count) in row.shed {
                sample(&mut family, [("limit", &*row.limit), ("reason", reason)], count)?;
            }
        }

        let help = "Tokens, points or bytes that requests settled at, under each limit with a measure.";
        let mut family = counters(&mut page, "tidegate_limit_used", help)?;
        for ((limit, unit), amount) in self.used() {
            sample(&mut family, [("limit", &*limit), ("unit", unit)], amount)?;
        }

        let help = "Decisions left to on_store_failure.";
        let mut family = counters(&mut page, "tidegate_store_fallbacks", help)?;
        for row in &limits {
            sample(&mut family, [("limit", &*row.limit)], row.fallbacks)?;
        }

        self.encode_durations(&mut page)
    }
}

impl Cells {
    fn encode_durations(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let name = "tidegate_request_duration_seconds";
        let help = "Time from a request's head to its response's head.";
        let mut family = page.encode_descriptor(name, help, None, MetricType::Histogram)?;
        // A copy, so that a worker that meets a new route does not wait for the page.
        let routes = self.routes.lock().clone();
        for (route, workers) in routes {
            let buckets: [(f64, u64); BUCKETS.len()] = std::array::from_fn(|at| {
                let bound = match BUCKETS[at] {
                    u64::MAX => f64::INFINITY,
                    micros => micros as f64 / 1e6,
                };
                (bound, workers.iter().map(|w| w.durations.buckets[at].get()).sum())
            });
            let micros: u64 = workers.iter().map(|w| w.durations.total_micros.get()).sum();
            let count = buckets.iter().map(|(_, count)| count).sum();
            let labels = [("route", &*route)];
            family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                micros as f64 / 1e6,
                count,
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}

fn counters<'a>(
    page: &'a mut DescriptorEncoder,
    name: &'a str,
    help: &str,
) -> Result<MetricEncoder<'a>, fmt::Error> {
    page.encode_descriptor(name, help, None, MetricType::Counter)
}

fn sample(family: &mut MetricEncoder, labels: impl EncodeLabelSet, count: u64) -> fmt::Result {
    let mut series = family.encode_family(&labels)?;
    series.encode_counter::<NoLabelSet, _, u64>(&count, None)
}
