//! `limit_req`, `limit_conn` and `limit_rate`: what a request is charged in a location.
//!
//! nginx admits `burst + 1` requests from an idle client. The first `delay + 1` go at once and the
//! rest queue, which is a leaky bucket; with nothing to queue it is a token bucket.

use std::time::Duration;

use serde_yaml::Value;

use super::directive::{Directive, size};
use super::key::Key;
use super::notes::Notes;
use super::request::Request;
use super::scope::Scope;
use super::variables::expand;
use super::zones::{Charge, Counter};
use crate::config::{Rate, Span};
use crate::import::yaml;

/// One `limit_req` or `limit_conn` that counts the request.
struct Applied<'a> {
    directive: &'a Directive,
    zone: &'a str,
    key: Key,
    /// `None` for `limit_conn`.
    rate: Option<Rate>,
    at_once: u64,
    queued: u64,
    is_dry_run: bool,
}

/// `None`, with a note, if a limit cannot be carried over.
pub fn charges(scope: &Scope<'_>, request: &mut Request) -> Option<Vec<Charge>> {
    let notes = request.site.notes;
    let directives = scope.all("limit_req").iter().chain(scope.all("limit_conn"));
    let read: Vec<_> =
        directives.map(|directive| notes.or_close(directive, read(directive, scope, request))).collect();
    let mut limits: Vec<_> = read.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
    keep_one_queue(&mut limits, notes);
    let mut charges: Vec<_> =
        limits.into_iter().map(|limit| (limit.directive, charge(limit, scope, notes))).collect();
    if let Some(directive) = scope.get("limit_rate") {
        let charge = notes.or_close(directive, bandwidth(directive, scope, request))?;
        charges.extend(charge.map(|charge| (directive, charge)));
    }
    let verified = |(directive, charge): (_, Charge)| {
        let limits = yaml::map([("limit", yaml::map(charge.definition()))]);
        notes.or_close(directive, yaml::verify([("limits", limits)])).map(|()| charge)
    };
    charges.into_iter().map(verified).collect()
}

fn read<'a>(
    directive: &'a Directive,
    scope: &Scope<'_>,
    request: &mut Request,
) -> Result<Option<Applied<'a>>, String> {
    let number =
        |text: &str| text.parse::<u32>().map(u64::from).map_err(|_| format!("`{text}` is not a number"));
    let is_rate = directive.name == "limit_req";
    let (zone, at_once, queued) = if is_rate {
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
    let is_named =
        |defined: &&&Directive| defined.option("zone").and_then(|zone| zone.split(':').next()) == Some(zone);
    let defined = scope.all(&format!("{}_zone", directive.name)).iter().find(is_named);
    let defined = defined.ok_or_else(|| format!("no {}_zone defines `{zone}`", directive.name))?;
    let in_zone = |why: String| format!("in the zone `{zone}`, {why}");
    let rate =
        is_rate.then(|| rate(defined.option("rate").unwrap_or("1r/s"))).transpose().map_err(in_zone)?;
    let is_dry_run = scope.is_on(&format!("{}_dry_run", directive.name));
    let key = Key::of(defined, request).map_err(in_zone)?;
    Ok(key.map(|key| Applied { directive, zone, key, rate, at_once, queued, is_dry_run }))
}

fn rate(text: &str) -> Result<Rate, String> {
    let (count, window) = match text.strip_suffix("r/m") {
        Some(count) => (count, Duration::from_secs(60)),
        None => (text.trim_end_matches("r/s"), Duration::from_secs(1)),
    };
    match count.parse() {
        Ok(permits @ 1..) => Ok(Rate { permits, window }),
        _ => Err("the rate is not like 10r/s or 30r/m".into()),
    }
}

/// A route has one queue. nginx waits for the longest of several delays, so the slowest rate keeps it.
fn keep_one_queue(limits: &mut [Applied<'_>], notes: &Notes) {
    let mut queues: Vec<_> =
        limits.iter_mut().filter(|limit| limit.queued > 0 && !limit.is_dry_run).collect();
    queues.sort_by_key(|limit| limit.rate.map(|rate| rate.window.as_nanos() / u128::from(rate.permits)));
    queues.pop();
    for limit in queues {
        notes.add(limit.directive, "a route has one queue, so this limit admits its burst without delay");
        limit.at_once += std::mem::take(&mut limit.queued);
    }
}

fn charge(limit: Applied<'_>, scope: &Scope<'_>, notes: &Notes) -> Charge {
    let Applied { key, at_once, queued, .. } = limit;
    let parts = if key.parts.is_empty() { "global".into() } else { yaml::compact(key.parts) };
    let mut keys =
        vec![("key", parts), ("on_missing_key", yaml::optional(key.can_be_empty.then_some("skip")))];
    let mut manner = Vec::new();
    if let Some(rate) = limit.rate {
        keys.push(("rate", rate.to_string().into()));
        let wait = Duration::from_millis((queued * rate.window.as_secs() * 1000).div_ceil(rate.permits));
        manner.extend((queued > 0).then(|| ("max_wait", Span(wait).to_string().into())));
    }
    manner.push(if limit.is_dry_run {
        ("shadow", true.into())
    } else {
        ("on_limit", refusal(limit.directive, scope, notes))
    });
    Charge {
        counter: Counter { zone: limit.zone.into(), fixed_text: key.fixed, keys },
        manner,
        at_once,
        queued,
    }
}

/// nginx refuses with 503 unless told otherwise.
fn refusal(directive: &Directive, scope: &Scope<'_>, notes: &Notes) -> Value {
    let mut status = 503;
    if let Some(written) = scope.get(&format!("{}_status", directive.name)) {
        let code = written.arg(0).parse().ok().filter(|code| (400..600).contains(code) && *code != 444);
        status = notes.or_skip(written, code.ok_or("refusals get 429")).unwrap_or(429);
    }
    if status == 429 { Value::Null } else { yaml::map([("respond", yaml::respond(status))]) }
}

/// `None` where `limit_rate` is 0.
fn bandwidth(
    directive: &Directive,
    scope: &Scope<'_>,
    request: &mut Request,
) -> Result<Option<Charge>, String> {
    let mut amount = |directive: &Directive| {
        let text = expand(directive.arg(0), request)?;
        let written = text.fixed().ok_or("a rate cannot come from the request")?;
        Ok::<_, String>(size(written).filter(|_| !written.is_empty()))
    };
    let Some(rate) = amount(directive)? else { return Ok(None) };
    let burst = scope.get("limit_rate_after").map(amount).transpose()?.flatten();
    request.site.notes.add(directive, "all of an address's requests now share this rate, uploads too");
    let keys = vec![
        ("key", "ip".into()),
        ("measure", "bytes".into()),
        ("rate", format!("{rate}/s").into()),
        ("burst", yaml::optional(burst)),
    ];
    let counter = Counter { zone: "limit_rate".into(), fixed_text: String::new(), keys };
    Ok(Some(Charge { counter, manner: Vec::new(), at_once: 0, queued: 0 }))
}
