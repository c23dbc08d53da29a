//! `proxy_pass` and `grpc_pass`: where a request goes, under which path, and how its redirects come back.

use std::collections::HashSet;

use serde_yaml::Value;

use super::action::Action;
use super::condition::PATH;
use super::directive::{Directive, size};
use super::headers;
use super::pattern::Pattern;
use super::request::{Request, Target};
use super::scope::Scope;
use super::text::{Piece, Text};
use super::upstreams::Upstreams;
use super::variables::{expand, expand_url};
use crate::import::yaml;

/// The default of `client_max_body_size`.
const NGINX_MAX_BODY: &str = "1MiB";

/// `prefix` is the location's path, unless that is an expression.
pub fn forward(
    pass: &Directive,
    prefix: Option<&str>,
    scope: &Scope<'_>,
    upstreams: &mut Upstreams,
    request: &mut Request,
) -> Option<Action> {
    let notes = request.site.notes;
    let (origin, target) = notes.or_close(pass, destination(pass, prefix, request))?;
    let (upstream, authority) = notes.or_close(pass, upstreams.read(pass, &origin, scope))?;
    let action = notes.or_close(pass, Action::forwarding(&target));
    let max_body = match scope.get("client_max_body_size") {
        Some(size) => notes.or_close(size, max_body(size.arg(0))),
        None => Some(NGINX_MAX_BODY.into()),
    };
    request.variables.insert("proxy_host".into(), Some(authority.as_str().into()));
    let module = pass.name.trim_end_matches("_pass");
    let request_headers = headers::of_request(scope, module, &authority, request);
    let response_headers = headers::of_response(scope, Some(module), None, request);
    Some(
        action?
            .with("upstream", upstream.into())
            .with("max_body", max_body?)
            .with("request_headers", request_headers?)
            .with("response_headers", response_headers?)
            .with("rewrite_location", redirects(pass, &origin, prefix, scope, request)),
    )
}

/// The URL up to its path, and what the upstream is asked for.
fn destination(
    pass: &Directive,
    prefix: Option<&str>,
    request: &mut Request,
) -> Result<(String, Target), String> {
    let url = expand_url(pass.arg(0), false, request)?;
    let start = url.path.beginning();
    let host_start = start.find("://").map_or(0, |at| at + 3);
    let end = match start[host_start..].strip_prefix("unix:") {
        Some(socket) => socket.find(':').map(|at| host_start + "unix:".len() + at + 1),
        None => start[host_start..].find('/').map(|at| host_start + at),
    };
    let origin = start[..end.unwrap_or(start.len())].to_owned();
    let (path, current) = (url.path.after(origin.len()), request.target.clone());
    let target = match (path.pieces(), prefix) {
        ([], _) => current,
        ([Piece::Attribute(name)], _) if name == "target" && url.query == Text::default() => {
            Target::as_sent()
        }
        // A client's text right after the host could name another one.
        _ if end.is_none() && path.as_attribute() != Some(PATH) && !is_whole_path(&path) => {
            return Err("an upstream is a fixed host and port".into());
        }
        // With a variable in it, the URL is the whole target.
        _ if pass.arg(0).contains('$') => Target { path, ..url },
        _ if request.is_path_final => current,
        (_, None) => return Err("a location that is an expression has no prefix to replace".into()),
        _ if url.query != Text::default() => return Err("a query in its URL is not translated".into()),
        (_, Some(prefix)) if current.path.as_attribute() == Some(PATH) => {
            let rest = Text::from_iter([Piece::Group(Pattern::rest_after(prefix), 1)]);
            Target { path: path.then(rest), ..current }
        }
        (_, Some(prefix)) => Target {
            path: path.then(current.path.after(prefix.len().min(current.path.beginning().len()))),
            ..current
        },
    };
    Ok((origin, target))
}

/// Whether `text` starts with a group that starts with a slash.
fn is_whole_path(text: &Text) -> bool {
    matches!(text.pieces(), [Piece::Group(pattern, 1), ..] if pattern.source.split_once('(').is_some_and(|(_, group)| group.starts_with('/')))
}

/// The value of `rewrite_location`. Tidegate itself mends a link to the upstream's own address.
fn redirects(
    pass: &Directive,
    origin: &str,
    prefix: Option<&str>,
    scope: &Scope<'_>,
    request: &mut Request,
) -> Value {
    let url = pass.arg(0);
    let replaced = prefix
        .filter(|_| url.len() > origin.len())
        .map_or((format!("{origin}/"), "/"), |prefix| (url.into(), prefix));
    let is_named = origin.rsplit(['/', ':']).next().is_some_and(|last| last.parse::<u16>().is_err());
    let is_needed = pass.name == "proxy_pass"
        && !url.contains('$')
        && (is_named || replaced.0 != format!("{origin}/") || replaced.1 != "/");
    let default = is_needed.then(|| (replaced.0, Value::from(replaced.1)));
    let written = scope.all("proxy_redirect");
    if written.is_empty() {
        return yaml::map(default);
    }
    let notes = request.site.notes;
    let mut pairs: Vec<_> = written
        .iter()
        .filter_map(|directive| match &directive.args[..] {
            [from, to] => notes.or_skip(directive, redirect(from, to, request)),
            _ => default.clone().filter(|_| directive.has("default")),
        })
        .collect();
    let mut seen = HashSet::new();
    pairs.retain(|(from, _)| seen.insert(from.clone()));
    yaml::map(pairs)
}

fn redirect(from: &str, to: &str, request: &mut Request) -> Result<(String, Value), String> {
    let (from, to) = (expand(from, request)?, expand(to, request)?);
    let from =
        from.fixed().filter(|from| !from.starts_with('~')).ok_or("only a fixed beginning can be replaced")?;
    let pair = (from.to_owned(), Value::from(request.template(&to)?));
    yaml::verify_route([("rewrite_location", yaml::map([pair.clone()]))]).map(|()| pair)
}

fn max_body(written: &str) -> Result<Value, String> {
    let Some(size) = size(written) else { return Ok(Value::Null) };
    yaml::verify_route([("max_body", size.as_str().into())]).map(|()| size.into())
}
