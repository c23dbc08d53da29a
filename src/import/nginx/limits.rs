//! `limit_req` and `limit_conn`.
//!
//! nginx admits `burst + 1` requests from an idle client. The first `delay + 1` go at once and the
//! rest queue, which is a leaky bucket; with nothing to queue it is a token bucket.

use std::collections::HashMap;
use std::time::Duration;

use serde_yaml::Value;

use super::directive::Directive;
use super::key::Key;
use super::notes::Notes;
use super::scope::Scope;
use super::yaml::{self, Definitions};
use crate::config::{Rate, Span};

pub struct Limits<'a> {
    /// `None` for a zone that could not be carried over.
    zones: HashMap<&'a str, Option<Zone>>,
    /// The first limit made for each of nginx's counters.
    first_names: HashMap<String, String>,
    pub defined: Definitions,
    pub count_addresses: bool,
    notes: &'a Notes,
}

#[derive(Clone)]
struct Zone {
    key: Key,
    /// `None` in a `limit_conn_zone`.
    rate: Option<Rate>,
}

/// One `limit_req` or `limit_conn` that applies to a location.
struct Applied<'a> {
    directive: &'a Directive,
    zone_name: &'a str,
    zone: Zone,
    at_once: u64,
    queued: u64,
    is_dry_run: bool,
}

impl<'a> Limits<'a> {
    pub fn new(http: &Scope<'a>, client_ip_header: Option<&str>, notes: &'a Notes) -> Self {
        let zones = http.own("limit_req_zone").iter().chain(http.own("limit_conn_zone")).map(|directive| {
            let name = directive.option("zone").and_then(|zone| zone.split(':').next()).unwrap_or_default();
            (name, notes.or_skip(directive, zone(directive, http, client_ip_header, notes)))
        });
        Self {
            zones: zones.collect(),
            first_names: HashMap::new(),
            defined: Definitions::default(),
            count_addresses: false,
            notes,
        }
    }

    /// The names of the limits that apply in `scope`, which are defined on the way. `None` if one of
    /// them cannot be carried over.
    pub fn names(&mut self, scope: &Scope<'a>, server_name: &str) -> Option<Vec<String>> {
        let directives = scope.all("limit_req").iter().chain(scope.all("limit_conn"));
        let limits: Vec<_> =
            directives.map(|directive| self.notes.or_close(directive, self.read(directive, scope))).collect();
        let mut limits: Vec<_> = limits.into_iter().collect::<Option<_>>()?;
        self.keep_one_queue(&mut limits);
        limits.iter().map(|limit| self.define(limit, scope, server_name)).collect()
    }

    fn read(&self, directive: &'a Directive, scope: &Scope<'_>) -> Result<Applied<'a>, String> {
        let number =
            |text: &str| text.parse::<u32>().map(u64::from).map_err(|_| format!("`{text}` is not a number"));
        let is_rate = directive.name == "limit_req";
        let (zone_name, at_once, queued) = if is_rate {
            let burst = directive.option("burst").map_or(Ok(0), number)?;
            let delay = if directive.has("nodelay") {
                burst
            } else {
                directive.option("delay").map_or(Ok(0), number)?.min(burst)
            };
            (directive.option("zone").unwrap_or_default(), delay + 1, burst - delay)
        } else {
            (directive.arg(0), number(directive.arg(1))?, 0)
        };
        let zone = match self.zones.get(zone_name) {
            Some(Some(zone)) if zone.rate.is_some() == is_rate => zone.clone(),
            Some(None) => return Err(format!("see the note on the zone `{zone_name}`")),
            _ => return Err(format!("no {}_zone defines `{zone_name}`", directive.name)),
        };
        let is_dry_run = scope.is_on(&format!("{}_dry_run", directive.name));
        Ok(Applied { directive, zone_name, zone, at_once, queued, is_dry_run })
    }

    /// A route has one queue. nginx waits for the longest of several delays, so the slowest rate keeps it.
    fn keep_one_queue(&self, limits: &mut [Applied<'_>]) {
        let mut queues: Vec<_> =
            limits.iter_mut().filter(|limit| limit.queued > 0 && !limit.is_dry_run).collect();
        queues.sort_by_key(|limit| {
            limit.zone.rate.map(|rate| rate.window.as_nanos() / u128::from(rate.permits))
        });
        queues.pop();
        for limit in queues {
            self.notes
                .add(limit.directive, "a route has one queue, so this limit admits its burst without delay");
            limit.at_once += std::mem::take(&mut limit.queued);
        }
    }

    fn define(&mut self, limit: &Applied<'_>, scope: &Scope<'_>, server_name: &str) -> Option<String> {
        let key = &limit.zone.key;
        let parts = if key.parts.is_empty() { "global".into() } else { yaml::compact(key.parts.clone()) };
        let mut entries =
            vec![("key", parts), ("on_missing_key", yaml::optional(key.can_be_empty.then_some("skip")))];
        entries.extend(budget(limit));
        entries.push(("exempt", yaml::map([("ips", key.exempt_ips.clone().into())])));
        entries.push(if limit.is_dry_run {
            ("shadow", true.into())
        } else {
            ("on_limit", self.refusal(limit.directive, scope))
        });
        let definition = yaml::map(entries);
        self.notes.or_close(
            limit.directive,
            yaml::verify([("limits", yaml::map([("limit", definition.clone())]))]),
        )?;

        self.count_addresses |= key.parts.iter().any(|part| part == "ip");
        // What nginx counts together.
        let counter = format!("{} {}", limit.zone_name, if key.per_server { server_name } else { "" });
        let name = self.defined.name(limit.zone_name, counter.clone(), definition);
        let first = self.first_names.entry(counter).or_insert_with(|| name.clone());
        if *first != name {
            self.notes.add(
                limit.directive,
                format!(
                    "the zone has other settings here, so the limit `{name}` counts apart from `{first}`"
                ),
            );
        }
        Some(name)
    }

    /// nginx refuses with 503 unless told otherwise.
    fn refusal(&self, directive: &Directive, scope: &Scope<'_>) -> Value {
        let mut status = 503;
        if let Some(written) = scope.get(&format!("{}_status", directive.name)) {
            let code = written.arg(0).parse().ok().filter(|code| (400..600).contains(code) && *code != 444);
            status = self.notes.or_skip(written, code.ok_or("refusals get 429")).unwrap_or(429);
        }
        if status == 429 { Value::Null } else { yaml::map([("respond", yaml::respond(status))]) }
    }
}

fn zone(
    directive: &Directive,
    http: &Scope<'_>,
    client_ip_header: Option<&str>,
    notes: &Notes,
) -> Result<Zone, String> {
    let rate = match directive.name.as_str() {
        "limit_req_zone" => Some(rate(directive.option("rate").unwrap_or("1r/s"))?),
        _ => None,
    };
    Ok(Zone { rate, key: Key::of(directive, http, client_ip_header, notes)? })
}

fn rate(text: &str) -> Result<Rate, &'static str> {
    let (count, window) = match text.strip_suffix("r/m") {
        Some(count) => (count, Duration::from_secs(60)),
        None => (text.trim_end_matches("r/s"), Duration::from_secs(1)),
    };
    match count.parse() {
        Ok(permits @ 1..) => Ok(Rate { permits, window }),
        _ => Err("the rate is not like 10r/s or 30r/m"),
    }
}

fn budget(limit: &Applied<'_>) -> Vec<(&'static str, Value)> {
    let Some(rate) = limit.zone.rate else {
        return vec![("concurrency", limit.at_once.into())];
    };
    let wait = Duration::from_millis((limit.queued * rate.window.as_secs() * 1000).div_ceil(rate.permits));
    vec![
        ("rate", rate.to_string().into()),
        ("algorithm", if wait.is_zero() { "token_bucket" } else { "leaky_bucket" }.into()),
        ("burst", limit.at_once.into()),
        ("max_wait", yaml::optional((!wait.is_zero()).then(|| Span(wait).to_string()))),
    ]
}
