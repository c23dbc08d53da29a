//! The result of a replay, as JSON or as text.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::net::IpAddr;
use std::time::Duration;

use serde::Serialize;

use crate::config::{Budget, Limit, Span};

#[derive(Default, Serialize)]
pub struct Report {
    pub requests: u64,
    /// By enforcing limits, each request once.
    pub refused: u64,
    pub delayed: u64,
    /// Matched no route, or would get 400, 401 or 403 before any limit.
    pub rejected: u64,
    /// The log cannot answer a condition on their route, or their `deny` or `allow`.
    pub undecided: u64,
    pub skipped_lines: u64,
    /// Requests so far out of order that they were judged apart from the rest.
    pub late_lines: u64,
    /// The times of the first and last request that a limit judged.
    pub from: Option<String>,
    pub to: Option<String>,
    pub limits: Vec<LimitReport>,
    pub warnings: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct LimitReport {
    pub name: String,
    pub budget: String,
    pub shadow: bool,
    pub requests: u64,
    pub refused: u64,
    pub delayed: u64,
    pub not_evaluated: u64,
    pub why_not_evaluated: Option<String>,
    pub client_rates: Option<ClientRates>,
    pub clients_refused: u64,
    pub most_refused: Vec<RefusedClient>,
}

/// Over clients, of the permits that each asked for in its busiest window.
#[derive(Serialize)]
pub struct ClientRates {
    pub window_seconds: f64,
    pub clients: u64,
    pub p50: u64,
    pub p99: u64,
    pub peak: u64,
    /// There were too many clients to hold, so their number and percentiles come from a sample.
    pub approximate: bool,
}

#[derive(Serialize)]
pub struct RefusedClient {
    /// If it may be shown.
    pub key: Option<String>,
    pub fingerprint: String,
    /// Of its first refused request.
    pub address: IpAddr,
    pub refused: u64,
}

impl LimitReport {
    pub(super) fn blank(limit: &Limit) -> Self {
        let key: Vec<_> = limit.key.iter().map(ToString::to_string).collect();
        let tested: BTreeSet<_> = limit.tests().map(|test| test.attribute.to_string()).collect();
        Self {
            name: limit.name.clone(),
            budget: limit.budget.to_string(),
            shadow: limit.policy.shadow,
            why_not_evaluated: Some(match limit.budget {
                Budget::Concurrency(_) => "a log does not say how long a response stayed in flight".into(),
                _ if !limit.measure.is_requests() => {
                    format!(
                        "the log does not hold its key ({}) and the {} used",
                        key.join(", "),
                        limit.measure.unit()
                    )
                }
                _ if tested.is_empty() => format!("the log does not hold its key ({})", key.join(", ")),
                _ => format!(
                    "the log does not hold all of its key ({}) and conditions ({})",
                    key.join(", "),
                    Vec::from_iter(tested).join(", ")
                ),
            }),
            ..Self::default()
        }
    }
}

fn share(part: u64, whole: u64) -> String {
    format!("{part} ({:.1}%)", part as f64 * 100.0 / whole.max(1) as f64)
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} requests", self.requests)?;
        if let (Some(from), Some(to)) = (&self.from, &self.to) {
            write!(f, ", from {from} to {to}")?;
        }
        writeln!(f, "\n  refused        {}", share(self.refused, self.requests))?;
        for (what, count) in [
            ("delayed", self.delayed),
            ("400 to 404", self.rejected),
            ("undecided", self.undecided),
            ("too late", self.late_lines),
            ("skipped lines", self.skipped_lines),
        ] {
            if count > 0 {
                writeln!(f, "  {what:<14} {count}")?;
            }
        }
        self.limits.iter().try_for_each(|limit| write!(f, "\n{limit}"))
    }
}

impl Display for LimitReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}{}", self.name, self.budget, if self.shadow { ", in shadow" } else { "" })?;
        match &self.why_not_evaluated {
            Some(why) => writeln!(f, "  cannot evaluate {} requests: {why}", self.not_evaluated)?,
            None if self.requests == 0 => writeln!(f, "  no request reached it")?,
            None => {}
        }
        if self.requests > 0 {
            writeln!(
                f,
                "  requests       {}\n  refused        {}",
                self.requests,
                share(self.refused, self.requests)
            )?;
        }
        if self.delayed > 0 {
            writeln!(f, "  delayed        {}", share(self.delayed, self.requests))?;
        }
        if let Some(ClientRates { window_seconds, clients, p50, p99, peak, approximate }) = self.client_rates
        {
            let about = if approximate { "about " } else { "" };
            let window = Span(Duration::from_millis((window_seconds * 1000.0).round() as u64));
            writeln!(f, "  clients        {about}{clients}, of which {} refused", self.clients_refused)?;
            writeln!(
                f,
                "  client rates   p50 {p50}, p99 {p99}, peak {peak} in each client's busiest {window}"
            )?;
        }
        if !self.most_refused.is_empty() {
            writeln!(f, "  most refused")?;
        }
        self.most_refused.iter().try_for_each(|client| match &client.key {
            Some(key) => writeln!(f, "  {:>12}   {}", client.refused, key.escape_debug()),
            None => writeln!(f, "  {:>12}   {} from {}", client.refused, client.fingerprint, client.address),
        })
    }
}
