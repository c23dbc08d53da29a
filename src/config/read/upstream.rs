//! Upstreams, by name or as URLs written in place, and the targets that point at them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use http::StatusCode;
use http::uri::PathAndQuery;
use url::{Host, Url};

use super::MAX_COUNT;
use super::files::Files;
use super::names::Names;
use super::network::is_bare;
use super::response::respond;
use crate::config::error::Result;
use crate::config::vocabulary::{CIRCUIT_BREAKER, HEALTH_CHECK, TARGET, UPSTREAM};
use crate::config::yaml::{Fields, Node};
use crate::config::{CircuitBreaker, HealthCheck, Protocol, Server, Target, Trip, Upstream};

pub struct Upstreams<'a> {
    pub names: Names<'a>,
    pub all: Vec<Upstream>,
    written_in_place: HashMap<Server, usize>,
}

impl<'a> Upstreams<'a> {
    pub fn read(top: Fields<'a>, files: &mut Files) -> Result<Self> {
        let names = Names::of(top, "upstreams")?;
        let definitions = names.definitions;
        let all = definitions.iter().map(|node| upstream(node, files)).collect::<Result<_>>()?;
        let mut upstreams = Self { names, all, written_in_place: HashMap::new() };
        // A breaker may fall back on any upstream, so breakers are read once all of them exist.
        for (index, node) in definitions.iter().enumerate().filter(|(_, node)| node.is_map()) {
            let breaker =
                node.fields(&UPSTREAM)?.read_enabled("circuit_breaker", |node| upstreams.breaker(node))?;
            upstreams.all[index].circuit_breaker = breaker;
        }
        upstreams.refuse_fallback_loops()?;
        Ok(upstreams)
    }

    /// The `upstream` or `respond` among `fields`.
    pub fn target(&mut self, fields: Fields<'_>, default_status: StatusCode) -> Result<Target> {
        let node = fields.one_of(&["upstream", "respond"])?;
        if node.key() == "respond" {
            return respond(node, default_status).map(Target::Respond);
        }
        let text = node.text().map_err(|_| {
            node.error("expected one name or URL; define several servers or options under `upstreams`")
        })?;
        if !text.contains("://") {
            let index = self.names.refer(text, node).map_err(|mut mistake| {
                mistake.message += " (a URL starts with http:// or https://)";
                mistake
            });
            return index.map(Target::Upstream);
        }
        let index = self.written_in_place.entry(server(node)?).or_insert_with_key(|server| {
            self.all.push(with_defaults(server.to_string(), vec![server.clone()]));
            self.all.len() - 1
        });
        Ok(Target::Upstream(*index))
    }

    fn breaker(&mut self, node: &Node) -> Result<CircuitBreaker> {
        let fields = node.fields(&CIRCUIT_BREAKER)?;
        let threshold = fields.one_of(&["error_ratio", "error_count", "slow_ratio"])?;
        if threshold.key() != "slow_ratio" {
            fields.forbid(&["slow_after"], "without `slow_ratio`; remove it")?;
        }
        Ok(CircuitBreaker {
            trip: match threshold.key() {
                "error_ratio" => Trip::ErrorRatio(ratio(threshold)?),
                "error_count" => Trip::ErrorCount(threshold.number(0, MAX_COUNT)?),
                _ => Trip::SlowRatio {
                    ratio: ratio(threshold)?,
                    slow_after: fields.require("slow_after")?.duration()?,
                },
            },
            min_requests: fields.or("min_requests", 5, |node| node.number(1, MAX_COUNT))?,
            window: fields.or("window", Duration::from_secs(10), Node::duration)?,
            open_for: fields.or("open_for", Duration::from_secs(10), Node::duration)?,
            fallback: fields.read("fallback", |node| {
                self.target(node.fields(&TARGET)?, StatusCode::SERVICE_UNAVAILABLE)
            })?,
        })
    }

    fn refuse_fallback_loops(&self) -> Result<()> {
        const LOOP: &str =
            "leads back to this upstream in a loop; end the chain with `respond` or no fallback";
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
                    Some(_) => return Err(self.fallback_node(index)?.error(LOOP)),
                }
            }
        }
        Ok(())
    }

    fn fallback_node(&self, upstream: usize) -> Result<&'a Node> {
        let breaker = self.names.definitions[upstream].fields(&UPSTREAM)?.require("circuit_breaker")?;
        breaker.fields(&CIRCUIT_BREAKER)?.require("fallback")
    }
}

fn with_defaults(name: String, servers: Vec<Server>) -> Upstream {
    Upstream {
        name,
        servers,
        protocol: Protocol::Http1,
        connect_timeout: Duration::from_secs(5),
        timeout: Duration::from_secs(60),
        ca_file: None,
        health_check: None,
        circuit_breaker: None,
    }
}

fn upstream(node: &Node, files: &mut Files) -> Result<Upstream> {
    if node.key().contains("://") {
        return Err(node.error("this name looks like a URL; write `name: URL`"));
    }
    if !node.is_map() {
        return Ok(with_defaults(node.key().into(), servers(node)?));
    }
    let fields = node.fields(&UPSTREAM)?;
    let default = with_defaults(node.key().into(), servers(fields.require("servers")?)?);
    if !default.servers.iter().any(|server| server.tls) {
        fields.forbid(&["ca_file"], "without an https:// server")?;
    }
    Ok(Upstream {
        protocol: fields.or("protocol", default.protocol, |node| {
            node.choice(&[("http1", Protocol::Http1), ("http2", Protocol::Http2)])
        })?,
        connect_timeout: fields.or("connect_timeout", default.connect_timeout, Node::duration)?,
        timeout: fields.or("timeout", default.timeout, Node::duration)?,
        ca_file: fields.read("ca_file", |node| files.authorities(node))?,
        health_check: fields.read_enabled("health_check", health_check)?,
        ..default
    })
}

fn servers(list: &Node) -> Result<Vec<Server>> {
    let mut seen = HashSet::new();
    list.one_or_more(|node| match server(node)? {
        server if seen.insert(server.clone()) => Ok(server),
        _ => Err(node.error("this server is listed twice; keep one")),
    })
}

/// The text is not echoed: a URL may hold a password or a token.
fn server(node: &Node) -> Result<Server> {
    let malformed =
        || node.error("not an upstream's URL; write it like http://127.0.0.1:3000 or https://api.internal");
    let text = node.text()?;
    if !text.contains("://") {
        return Err(node.error("the URL lacks http:// or https://; write it like http://127.0.0.1:3000"));
    }
    let url = Url::parse(text)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
        .ok_or_else(malformed)?;
    if url.authority().contains('@') {
        return Err(
            node.error("an upstream's URL takes no user or password; set Authorization in `request_headers`")
        );
    }
    if !is_bare(&url) {
        return Err(node.error(format!(
            "an upstream's URL takes no path or query, as requests keep their own; write {}",
            url.origin().ascii_serialization()
        )));
    }
    let host = match url.host().ok_or_else(malformed)? {
        Host::Ipv6(address) => address.to_string(),
        Host::Domain(name) if name.contains(['$', '"', '{', '}', ',', '*']) => return Err(malformed()),
        host => host.to_string(),
    };
    let port = url.port_or_known_default().filter(|port| *port != 0).ok_or_else(malformed)?;
    Ok(Server { host, port, tls: url.scheme() == "https" })
}

fn health_check(node: &Node) -> Result<HealthCheck> {
    let fields = node.fields(&HEALTH_CHECK)?;
    let path = |text: &str| {
        text.parse().ok().filter(|_| text.starts_with('/')).ok_or("is not a path; write it like /healthz")
    };
    Ok(HealthCheck {
        path: fields.or("path", PathAndQuery::from_static("/"), |node| node.parsed(path))?,
        interval: fields.or("interval", Duration::from_secs(5), Node::duration)?,
    })
}

fn ratio(node: &Node) -> Result<f64> {
    node.parsed(|text| {
        text.parse()
            .ok()
            .filter(|ratio| (0.0..=1.0).contains(ratio))
            .ok_or("is not a ratio from 0 to 1; write 0.5 for half")
    })
}
