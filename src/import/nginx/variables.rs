//! Traces nginx's variables back to a request's attributes, through `set`, `map` and `geo`.

use std::sync::LazyLock;

use regex::Regex;

use super::condition::{Expected, Test};
use super::request::{Request, Target};
use super::tables;
use super::text::Text;

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\$(?:([1-9])|\{(\w+)\}|(\w+))").expect("the pattern is valid"));

/// Each attribute, and the variables that stand for it.
const ATTRIBUTES: [(&str, &[&str]); 6] = [
    // Of the chain of addresses, only the client's is vouched for.
    ("ip", &["remote_addr", "binary_remote_addr", "proxy_add_x_forwarded_for"]),
    ("host", &["host"]),
    ("method", &["request_method"]),
    ("target", &["request_uri"]),
    ("query_string", &["args", "query_string"]),
    ("request_id", &["request_id"]),
];
/// Bounds what maps that each repeat the last one can build.
const MAX_TEXT: usize = 1 << 20;
const MAX_VARIABLES: usize = 200;

pub fn expand(written: &str, request: &mut Request) -> Result<Text, String> {
    let (mut text, mut done) = (Text::default(), 0);
    for found in VARIABLE.captures_iter(written) {
        let (whole, (_, [name])) = (found.get_match(), found.extract());
        text = text.then(&written[done..whole.start()]).then(value(&name.to_lowercase(), name, request)?);
        done = whole.end();
        if text.pieces().len() > MAX_VARIABLES || text.beginning().len() > MAX_TEXT {
            return Err("its value is too long".into());
        }
    }
    Ok(text.then(&written[done..]))
}

/// A URL or a path. With `keeps_query` it ends in the client's query unless it ends in `?`, as in `rewrite`.
pub fn expand_url(written: &str, keeps_query: bool, request: &mut Request) -> Result<Target, String> {
    let endings = ["$is_args$args", "$is_args$query_string", "?$args", "?$query_string"];
    let (written, keeps_query) = match written.strip_suffix('?') {
        Some(start) if keeps_query => (start, false),
        _ => (written, keeps_query),
    };
    let start = endings.iter().find_map(|ending| written.strip_suffix(ending));
    let url = expand(start.unwrap_or(written), request)?;
    let (path, query) = url.split_once("?").unwrap_or((url, Text::default()));
    let current = &request.target;
    Ok(match (keeps_query || start.is_some(), query.pieces(), current.query.pieces()) {
        (false, ..) => Target { path, query, keeps_query: false },
        (true, [_, ..], [_, ..]) => {
            Target { path, query: query.then("&").then(current.query.clone()), ..*current }
        }
        (true, ..) => Target { path, query: query.then(current.query.clone()), ..*current },
    })
}

fn value(name: &str, as_written: &str, request: &mut Request) -> Result<Text, String> {
    let unknown = || "a route cannot know the value of one of its variables".to_owned();
    if let Some(value) = request.variables.get(name) {
        return value.clone().ok_or_else(unknown);
    }
    let site = request.site;
    let tables = site.scope.all("map").iter().chain(site.scope.all("geo"));
    let mut tables = tables.filter(|table| {
        table.args.last().is_some_and(|last| last.trim_start_matches('$').eq_ignore_ascii_case(name))
    });
    if let Some(table) = tables.next_back() {
        if request.variables.len() > MAX_VARIABLES {
            return Err("it depends on too many variables".into());
        }
        // A table that reads its own variable finds it unknown.
        request.variables.insert(name.into(), None);
        let value = match table.name.as_str() {
            "geo" => tables::geo(table, request).map(Text::from),
            _ => expand(table.arg(0), request)
                .and_then(|source| expand(tables::map(table, &source, request)?, request)),
        };
        request.variables.insert(name.into(), value.clone().ok());
        return value.map_err(|why| format!("in the {} on line {}, {why}", table.name, table.line));
    }

    let is_query_changed = request.target.query != Text::default() || !request.target.keeps_query;
    if is_query_changed && (name.starts_with("arg_") || ["args", "query_string", "is_args"].contains(&name)) {
        return Err("it reads a query that `rewrite` has changed".into());
    }
    if let Some((attribute, _)) = ATTRIBUTES.iter().find(|(_, names)| names.contains(&name)) {
        return Ok(Text::attribute(*attribute));
    }
    Ok(match (name, name.split_once('_')) {
        ("uri" | "document_uri", _) => request.target.path.clone(),
        ("is_args", _) => if request.has("query_string")? { "?" } else { "" }.into(),
        ("server_name", _) => {
            site.scope.get("server_name").map_or("", |names| names.arg(0).trim_start_matches('.')).into()
        }
        ("server_port", _) if site.ports.len() == 1 => site.ports[0].as_str().into(),
        ("server_port", _) => Text::attribute("port"),
        ("scheme", _) => if is_https(request) { "https" } else { "http" }.into(),
        ("https", _) => if is_https(request) { "on" } else { "" }.into(),
        // nginx reads both spellings as one header, and so does a name that is written with underscores.
        (_, Some(("http", header))) if site.scope.is_on("underscores_in_headers") => {
            Text::attribute(format!("header:{header}"))
        }
        (_, Some(("http", header))) => Text::attribute(format!("header:{}", header.replace('_', "-"))),
        (_, Some(("arg", _))) => Text::attribute(format!("query:{}", &as_written["arg_".len()..])),
        (_, Some(("cookie", _))) => Text::attribute(format!("cookie:{}", &as_written["cookie_".len()..])),
        _ if name.parse::<u8>().is_ok() || site.scope.sets(name) => Text::default(),
        _ => return Err(unknown()),
    })
}

/// By the listener, since the `scheme` attribute believes a trusted proxy and nginx's does not.
fn is_https(request: &mut Request) -> bool {
    let site = request.site;
    let with_tls: Vec<_> = site.ports.iter().filter(|port| site.listeners.has_tls(port)).cloned().collect();
    with_tls.len() == site.ports.len()
        || (!with_tls.is_empty() && request.way.holds(Test::new("port", Expected::OneOf(with_tls))))
}
