//! Upstreams, by name or as URLs written in place, and the targets that point at them.

use std::fmt::{self, Formatter};
use std::time::Duration;

use foldhash::HashMap;
use http::StatusCode;
use http::uri::PathAndQuery;

use super::files::Files;
use super::names::Names;
use super::prose::{fate, joined};
use super::response::{RespondFields, respond};
use super::server::{is_url, server, servers};
use crate::config::declare::*;
use crate::config::model::{
    CircuitBreaker, Config, HealthCheck, MAX_COUNT, Protocol, Server, Span, Target, Trip, Upstream,
};

section!(UpstreamFields {
    servers: Vec<Server> = text().one_or_more().then(servers), "URLs, or sockets as unix:/path.";
    protocol: Protocol = choice(Protocol::Http1), "gRPC needs http2.";
    connect_timeout: Duration = duration().or("5s"), "The longest wait for a connection.";
    timeout: Duration = duration().or("60s"), "The longest silence.";
    ca_file: Node = text(), "A PEM file of authorities to trust for https servers.";
    health_check: Option<HealthCheck> = HealthCheckFields::mapping().then(health_check).or_off(), "Probes each server.";
    circuit_breaker: Option<BreakerFields> = BreakerFields::mapping().or_off(), "Stops calling a failing upstream.";
});

section!(HealthCheckFields {
    path: PathAndQuery = parsed(path).or("/"), "What to GET.";
    interval: Duration = duration().or("5s"), "The time between probes.";
});

section!(BreakerFields {
    error_ratio: f64 = number::<u8>(0, 1).read_by(ratio), "Opens above this share of errors, up to 1.";
    error_count: u64 = number(0, MAX_COUNT), "Opens above this many errors.";
    slow_ratio: f64 = number::<u8>(0, 1).read_by(ratio), "Opens above this share of slow responses, up to 1.";
    slow_after: Duration = duration(), "When a response is slow.";
    min_requests: u64 = number(1, MAX_COUNT).or(5), "Never opens on fewer requests in the window.";
    window: Duration = duration().or("10s"), "How far back requests count.";
    open_for: Duration = duration().or("10s"), "How long until a probe is let through.";
    fallback: TargetFields = TargetFields::mapping(), "Serves while it is open, in place of 503.";
});

section!(TargetFields {
    respond: RespondFields = RespondFields::mapping(), "In place of upstream: a fixed response.";
    upstream: Node = text(), "An upstream's name, or a URL.";
});

pub struct Upstreams {
    pub names: Names,
    pub all: Vec<Upstream>,
    written_in_place: HashMap<Server, usize>,
    /// The options of a URL that is written in place.
    defaults: Upstream,
}

impl Upstreams {
    pub fn read(definitions: &[UpstreamFields], files: &mut Files) -> Result<Self> {
        let names = Names::of("upstreams", definitions.iter().map(|fields| &fields.node))?;
        let all = definitions.iter().map(|fields| named(fields, files)).collect::<Result<_>>()?;
        let defaults = options(&UpstreamFields::of(&Node::unwritten(""), None))?;
        let mut upstreams = Self { names, all, written_in_place: HashMap::default(), defaults };
        // A breaker may fall back on any upstream, so breakers are read once all of them exist.
        for (index, fields) in definitions.iter().enumerate() {
            let breaker = fields.circuit_breaker.get()?.map(|breaker| upstreams.breaker(&breaker));
            upstreams.all[index].circuit_breaker = breaker.transpose()?;
        }
        if let Some(index) = upstreams.first_in_a_fallback_loop()
            && let Some(breaker) = definitions[index].circuit_breaker.get()?
        {
            let message =
                "leads back to this upstream in a loop; end the chain with `respond` or no fallback";
            return Err(breaker.fallback.error(message));
        }
        Ok(upstreams)
    }

    pub fn target(&mut self, fields: &TargetFields, default_status: StatusCode) -> Result<Target> {
        exactly_one(&[&fields.upstream, &fields.respond])?;
        let Some(node) = &fields.upstream.written else {
            return respond(&fields.respond.get()?, default_status).map(Target::Respond);
        };
        let text = node.text().map_err(|_| {
            node.error("expected one name or URL; define several servers or options under `upstreams`")
        })?;
        if !is_url(text) {
            let index = self.names.refer(text, node).map_err(|mut error| {
                error.message += " (a URL starts with http://, https:// or unix:/)";
                error
            });
            return index.map(Target::Upstream);
        }
        let index = self.written_in_place.entry(server(node)?).or_insert_with_key(|server| {
            let (name, servers) = (server.to_string(), vec![server.clone()]);
            self.all.push(Upstream { name, servers, ..self.defaults.clone() });
            self.all.len() - 1
        });
        Ok(Target::Upstream(*index))
    }

    fn breaker(&mut self, fields: &BreakerFields) -> Result<CircuitBreaker> {
        exactly_one(&[&fields.error_ratio, &fields.error_count, &fields.slow_ratio])?;
        if fields.slow_ratio.written.is_none() {
            forbid(&[&fields.slow_after], "without `slow_ratio`; remove it")?;
        }
        Ok(CircuitBreaker {
            trip: match (fields.error_ratio.read(Ok)?, fields.error_count.read(Ok)?) {
                (Some(ratio), _) => Trip::ErrorRatio(ratio),
                (_, Some(count)) => Trip::ErrorCount(count),
                _ => {
                    Trip::SlowRatio { ratio: fields.slow_ratio.get()?, slow_after: fields.slow_after.get()? }
                }
            },
            min_requests: fields.min_requests.get()?,
            window: fields.window.get()?,
            open_for: fields.open_for.get()?,
            fallback: fields.fallback.read(|target| self.target(&target, StatusCode::SERVICE_UNAVAILABLE))?,
        })
    }

    fn first_in_a_fallback_loop(&self) -> Option<usize> {
        let fallback = |&index: &usize| match self.all[index].circuit_breaker.as_ref()?.fallback {
            Some(Target::Upstream(next)) => Some(next),
            _ => None,
        };
        let mut first_reached_from = vec![None; self.all.len()];
        for start in 0..self.all.len() {
            for index in std::iter::successors(Some(start), fallback) {
                match first_reached_from[index] {
                    None => first_reached_from[index] = Some(start),
                    Some(earlier) if earlier < start => break,
                    Some(_) => return Some(index),
                }
            }
        }
        None
    }
}

fn named(fields: &UpstreamFields, files: &mut Files) -> Result<Upstream> {
    if is_url(fields.node.key()) {
        return Err(fields.node.error("this name looks like a URL; write `name: URL`"));
    }
    let servers = fields.servers.get()?;
    if !servers.iter().any(|server| server.tls) {
        forbid(&[&fields.ca_file], "without an https:// server")?;
    }
    let ca_file = fields.ca_file.read(|node| files.authorities(&node))?;
    Ok(Upstream { servers, ca_file, ..options(fields)? })
}

fn options(fields: &UpstreamFields) -> Result<Upstream> {
    Ok(Upstream {
        name: fields.node.key().into(),
        servers: Vec::new(),
        protocol: fields.protocol.get()?,
        connect_timeout: fields.connect_timeout.get()?,
        timeout: fields.timeout.get()?,
        ca_file: None,
        health_check: fields.health_check.get()?,
        circuit_breaker: None,
    })
}

fn health_check(fields: HealthCheckFields) -> Result<HealthCheck> {
    Ok(HealthCheck { path: fields.path.get()?, interval: fields.interval.get()? })
}

fn path(text: &str) -> Result<PathAndQuery, &'static str> {
    text.parse().ok().filter(|_| text.starts_with('/')).ok_or("is not a path; write it like /healthz")
}

fn ratio(node: &Node) -> Result<f64> {
    node.parsed(|text| {
        text.parse()
            .ok()
            .filter(|ratio| (0.0..=1.0).contains(ratio))
            .ok_or("is not a ratio from 0 to 1; write 0.5 for half")
    })
}

pub fn describe(f: &mut Formatter<'_>, config: &Config, upstream: &Upstream) -> fmt::Result {
    let servers = joined(&upstream.servers, ", ");
    let name = if upstream.name == servers { String::new() } else { format!("{}: ", upstream.name) };
    let protocol = match upstream.protocol {
        Protocol::Http1 => "HTTP/1.1",
        Protocol::Http2 => "HTTP/2",
    };
    writeln!(
        f,
        "  {name}{servers} over {protocol}, with {} to connect and {} of silence allowed.",
        Span(upstream.connect_timeout),
        Span(upstream.timeout)
    )?;
    if let Some(file) = &upstream.ca_file {
        writeln!(f, "    Certificates are verified against {}.", file.display())?;
    }
    if let Some(check) = &upstream.health_check {
        writeln!(f, "    Health is checked at {} every {}.", check.path.path(), Span(check.interval))?;
    }
    let Some(breaker) = &upstream.circuit_breaker else { return Ok(()) };
    let cause = match breaker.trip {
        Trip::ErrorRatio(ratio) => format!("an error ratio of {ratio}"),
        Trip::ErrorCount(count) => format!("an error count of {count}"),
        Trip::SlowRatio { ratio, slow_after } => {
            format!("a ratio of {ratio} slower than {}", Span(slow_after))
        }
    };
    let fate = breaker.fallback.as_ref().map_or("is answered 503".into(), |target| fate(config, target));
    writeln!(
        f,
        "    The circuit breaker opens past {cause}, among at least {} requests in {}.",
        breaker.min_requests,
        Span(breaker.window)
    )?;
    writeln!(f, "    For the next {}, a request {fate}.", Span(breaker.open_for))
}
