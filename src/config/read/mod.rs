//! From the YAML tree to the model. Whatever makes no sense, or would have no effect, stops here.

mod budget;
mod files;
mod limit;
mod members;
mod names;
mod network;
mod pattern;
mod redis;
mod response;
mod route;
mod route_limits;
mod upstream;

use std::path::Path;
use std::time::Duration;

use super::error::Result;
use super::vocabulary::{SHUTDOWN, TOP};
use super::yaml::{Fields, Node};
use super::{AccessLog, Config, Loaded, RateLimitHeaders, Shutdown};
use files::Files;

const MAX_WORKERS: u64 = 1024;
const MAX_COUNT: u64 = 1_000_000_000;

pub(super) fn config(root: &Node, origin: &Path) -> Result<Loaded> {
    let top = root.fields(&TOP)?;
    let mut files = Files::beside(origin);
    let mut warnings = Vec::new();

    let clients = network::clients(top)?;
    let listen = network::listeners(top, &clients, &mut files)?;
    let admin = network::admin(top, &listen, &mut warnings)?;
    let redis = top.read_enabled("redis", |node| redis::read(node, &mut files))?.flatten();
    let mut upstreams = upstream::Upstreams::read(top, &mut files)?;
    let mut limits = limit::Limits::read(top, &mut upstreams, &mut files)?;
    let routes = route::routes(top.require("routes")?, &mut limits, &mut upstreams)?;
    for node in limits.names.unused() {
        warnings.push(node.error("no route uses this limit; list it in a route's `limits`"));
    }
    for node in upstreams.names.unused() {
        warnings.push(node.error("no route uses this upstream"));
    }

    let rate_limit_headers = rate_limit_headers(top)?;
    if rate_limit_headers.ietf
        && let Some(node) = limits.names.definitions.iter().find(|node| !node.key().is_ascii())
    {
        return Err(node.error("the IETF headers carry a limit's name, so it must be ASCII; rename it"));
    }

    let count = |node: &Node| node.number(1, MAX_COUNT);
    let config = Config {
        listen,
        admin,
        redis,
        clients,
        upstreams: upstreams.all,
        limits: limits.all,
        routes,
        workers: top.read("workers", |node| node.number(1, MAX_WORKERS))?,
        max_local_keys: top.or("max_local_keys", super::DEFAULT_MAX_LOCAL_KEYS, count)?,
        rate_limit_headers,
        cors_origins: top.list("cors_origins", network::origin)?,
        max_connections: top.read_enabled("max_connections", count)?,
        max_connections_per_ip: top.read_enabled("max_connections_per_ip", count)?,
        idle_timeout: top.or("idle_timeout", Duration::from_secs(75), Node::duration)?,
        preserve_header_case: top.flag("preserve_header_case")?,
        shutdown: shutdown(top)?,
        access_log: top.read_enabled("access_log", |node| access_log(node, &files))?,
        sources: files.into_sources(),
    };
    let warnings = warnings.into_iter().map(|warning| warning.of(origin).to_string()).collect();
    Ok(Loaded { config, warnings })
}

fn rate_limit_headers(top: Fields<'_>) -> Result<RateLimitHeaders> {
    let style = |x_ratelimit, ietf| RateLimitHeaders { x_ratelimit, ietf };
    let (default, off) = (style(true, false), style(false, false));
    let styles =
        [("x-ratelimit", default), ("ietf", style(false, true)), ("both", style(true, true)), ("off", off)];
    top.or("rate_limit_headers", default, |node| {
        if node.is_off() {
            return Ok(off);
        }
        if node.items().len() > 1 && node.items().iter().any(Node::is_off) {
            return Err(node.error("`off` cannot stand beside a style; keep one"));
        }
        let chosen = node.each(|item| item.choice(&styles))?;
        Ok(RateLimitHeaders {
            x_ratelimit: chosen.iter().any(|style| style.x_ratelimit),
            ietf: chosen.iter().any(|style| style.ietf),
        })
    })
}

fn shutdown(top: Fields<'_>) -> Result<Shutdown> {
    let default = Shutdown { delay: Duration::ZERO, timeout: Duration::from_secs(30) };
    top.or("shutdown", default, |node| {
        let fields = node.fields(&SHUTDOWN)?;
        Ok(Shutdown {
            delay: fields.or("delay", default.delay, Node::duration_or_off)?,
            timeout: fields.or("timeout", default.timeout, Node::duration_or_off)?,
        })
    })
}

fn access_log(node: &Node, files: &Files) -> Result<AccessLog> {
    match node.text()? {
        word if word.eq_ignore_ascii_case("stdout") => Ok(AccessLog::Stdout),
        word if node.flag().is_ok() || word.eq_ignore_ascii_case("stderr") => {
            Err(node.error("write off, stdout or the path of a file"))
        }
        _ => files.path(node).map(AccessLog::File),
    }
}
