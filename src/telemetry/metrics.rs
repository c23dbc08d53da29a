//! The process's counters, summed over its workers when someone asks.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::cells::{Cells, LimitCounts, RequestCount, RouteCounts};
use super::meter::Meter;

/// Everything that `/metrics` shows.
pub struct Metrics {
    cells: Arc<Cells>,
    registry: Mutex<Registry>,
    reloads_ok: Counter,
    reloads_failed: Counter,
    last_reload_ok: Gauge,
    expiries: Family<[(&'static str, String); 1], Gauge>,
    reload_error: Mutex<Option<String>>,
    needs_restart: Mutex<Vec<&'static str>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let cells = Arc::<Cells>::default();
        let reloads = Family::<[(&str, &str); 1], Counter>::default();
        let reloads_with = |result| reloads.get_or_create(&[("result", result)]).clone();
        let last_reload_ok = Gauge::default();
        last_reload_ok.set(1);

        let mut registry = Registry::default();
        registry.register_collector(Box::new(cells.clone()));
        registry.register("tidegate_config_reloads", "Attempts to reload the configuration", reloads.clone());
        registry.register(
            "tidegate_config_last_reload_successful",
            "0 while the file on disk is not the configuration being served",
            last_reload_ok.clone(),
        );
        let expiries = Family::default();
        let help = "When a certificate expires, in Unix time";
        registry.register("tidegate_certificate_expiry_timestamp_seconds", help, expiries.clone());
        Self {
            cells,
            expiries,
            registry: Mutex::new(registry),
            reloads_ok: reloads_with("ok"),
            reloads_failed: reloads_with("error"),
            last_reload_ok,
            reload_error: Mutex::default(),
            needs_restart: Mutex::default(),
        }
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// Adds metrics that another part of the program keeps.
    pub fn register(&self, add: impl FnOnce(&mut Registry)) {
        add(&mut self.registry.lock());
    }

    /// The handle through which one worker counts.
    pub fn meter(&self) -> Meter {
        Meter::new(self.cells.clone())
    }

    /// Shows a limit at zero, so that its first refusal is an increase that an alert can see.
    pub fn declare_limit(&self, name: &str) {
        self.cells.limits.lock().entry(name.into()).or_default();
    }

    pub fn set_expiries(&self, certificates: &[(PathBuf, Timestamp)]) {
        self.expiries.clear();
        for (file, expiry) in certificates {
            self.expiries.get_or_create(&[("cert", file.display().to_string())]).set(expiry.as_second());
        }
    }

    /// Counts a reload, and keeps the reason if it failed.
    pub fn reloaded(&self, result: Result<(), String>) {
        match result {
            Ok(()) => self.reloads_ok.inc(),
            Err(_) => self.reloads_failed.inc(),
        };
        self.last_reload_ok.set(result.is_ok().into());
        *self.reload_error.lock() = result.err();
    }

    /// Why the latest reload failed, if it did.
    pub fn reload_error(&self) -> Option<String> {
        self.reload_error.lock().clone()
    }

    /// Keeps the keys of the file whose change the latest reload could not apply.
    pub fn set_needs_restart(&self, keys: Vec<&'static str>) {
        *self.needs_restart.lock() = keys;
    }

    pub fn needs_restart(&self) -> Vec<&'static str> {
        self.needs_restart.lock().clone()
    }

    pub fn requests(&self) -> Vec<RequestCount> {
        self.cells.requests()
    }

    pub fn limits(&self) -> Vec<LimitCounts> {
        self.cells.limits()
    }

    pub fn routes(&self) -> Vec<RouteCounts> {
        self.cells.routes()
    }

    /// The body of `/metrics`.
    pub fn encode(&self) -> String {
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut page, &self.registry.lock());
        page
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::telemetry::outcome::Outcome;

    #[test]
    fn workers_and_reloads_add_up_under_one_name() {
        let metrics = Metrics::default();
        for meter in [metrics.meter(), metrics.meter()] {
            for _reload in 0..2 {
                meter.route("a \"b\"").count(429, Outcome::Limited);
                meter.limit("l").refused.increment();
            }
            meter.route("r").time(Duration::from_millis(3));
        }
        let page = metrics.encode();
        for line in [
            r#"tidegate_requests_total{route="a \"b\"",status="429",outcome="limited"} 4"#,
            r#"tidegate_limit_decisions_total{limit="l",decision="refused"} 4"#,
            r#"tidegate_request_duration_seconds_bucket{le="0.0025",route="r"} 0"#,
            r#"tidegate_request_duration_seconds_bucket{le="0.005",route="r"} 2"#,
            r#"tidegate_request_duration_seconds_bucket{le="+Inf",route="r"} 2"#,
            r#"tidegate_config_reloads_total{result="error"} 0"#,
        ] {
            assert!(page.lines().any(|shown| shown == line), "{line}\n{page}");
        }
    }
}
