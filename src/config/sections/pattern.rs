//! What a route matches, in the normal form that requests are compared in.

use std::net::Ipv6Addr;

use http::Method;
use percent_encoding::percent_decode_str;

use crate::config::declare::*;
use crate::config::model::{HostPattern, PathPattern, Rewrite, Segment};
use crate::pattern::{Case, Pattern};

const MAX_SEGMENTS: usize = 128;

section!(PatternFields {
    path: Vec<Segment> = parsed(cased_segments).or("/"), "A prefix of whole segments, * standing for one.";
    host: HostPattern = parsed(host).or_value(HostPattern::Any), "Exact, or *.example.com.";
    exact: bool = flag(), "Matches path itself and nothing under it.";
    path_regex: Option<Node> = text().optional(), "In place of path.";
    methods: Vec<Method> = parsed(method).one_or_more().or_value(Vec::new()), "Default: all. GET covers HEAD.";
    strip_prefix: bool = flag(), "Drops what path matched before forwarding.";
    case_sensitive: bool = flag(), "Letter case counts in path. In path_regex, so do a final slash and parameters.";
    rewrite: Option<Node> = text().optional(), "The path to forward, with $1 or $name for a group of path_regex.";
});

fn host(text: &str) -> Result<HostPattern, &'static str> {
    let host = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_name = |name: &str| name.split('.').all(is_label);
    let is_ipv6 = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .is_some_and(|inside| inside.parse::<Ipv6Addr>().is_ok());
    match host.strip_prefix("*.") {
        _ if host == "*" => Ok(HostPattern::Any),
        Some(parent) if is_name(parent) => Ok(HostPattern::SubdomainsOf(parent.into())),
        None if is_name(&host) || is_ipv6 => Ok(HostPattern::Exact(host)),
        _ => Err(
            "is not a host; write it like api.example.com or \"*.example.com\", in ASCII, with no scheme or port",
        ),
    }
}

pub fn path(fields: &PatternFields) -> Result<PathPattern> {
    let Some(pattern) = fields.path_regex.get()? else {
        let mut segments = fields.path.get()?;
        if !fields.case_sensitive.get()? {
            segments = in_lower_case(segments);
        }
        if segments.is_empty() {
            forbid(&[&fields.strip_prefix], "on the path /; set `path` to the prefix")?;
        }
        return Ok(if fields.exact.get()? {
            PathPattern::Exact(segments)
        } else {
            PathPattern::Prefix(segments)
        });
    };
    forbid(&[&fields.path, &fields.exact, &fields.strip_prefix], "beside `path_regex`; keep one")?;
    let case = if fields.case_sensitive.get()? { Case::Sensitive } else { Case::Ignored };
    regex(&pattern, case).map(PathPattern::Regex)
}

pub fn regex(node: &Node, case: Case) -> Result<Pattern> {
    Pattern::new(node.text()?, case)
        .map_err(|why| node.error(format!("not a usable regular expression: {why}")))
}

pub fn segments(path: &str) -> Result<Vec<Segment>, &'static str> {
    cased_segments(path).map(in_lower_case)
}

pub fn in_lower_case(mut segments: Vec<Segment>) -> Vec<Segment> {
    for segment in &mut segments {
        if let Segment::Literal(name) = segment {
            name.make_ascii_lowercase();
        }
    }
    segments
}

pub fn rewrite(fields: &PatternFields, path: &PathPattern) -> Result<Option<Rewrite>> {
    let Some(node) = fields.rewrite.get()? else { return Ok(None) };
    forbid(&[&fields.strip_prefix], "beside `rewrite`, which replaces the whole path; keep one")?;
    let pattern = if let PathPattern::Regex(regex) = path { Some(regex) } else { None };
    node.parsed(|text| Rewrite::parse(text, pattern)).map(Some)
}

fn cased_segments(path: &str) -> Result<Vec<Segment>, &'static str> {
    if !path.starts_with('/') {
        return Err("must start with /");
    }
    if path.contains(['?', '#', ';']) {
        return Err("would never match, as routes ignore the query and ;parameters; keep only the path");
    }
    let mut segments = Vec::new();
    for written in path.split('/') {
        if written == "*" {
            segments.push(Segment::Any);
            continue;
        }
        if written.contains('*') {
            return Err(
                "has a * inside a segment; * is one whole segment, and a path already covers all under it",
            );
        }
        if written.starts_with([':', '{']) {
            return Err("has a named parameter; write * for any one segment");
        }
        let decoded: Vec<u8> = percent_decode_str(written).collect();
        // In a request's path, both of these end a segment however they are spelled.
        for literal in
            decoded.split(|byte| matches!(byte, b'/' | b'\\')).filter(|literal| !literal.is_empty())
        {
            if matches!(literal, b"." | b"..") {
                return Err(
                    "would never match, as dot segments are resolved first; write the path that it leads to",
                );
            }
            segments.push(Segment::Literal(literal.into()));
        }
    }
    if segments.len() > MAX_SEGMENTS {
        return Err("has too many segments; the most is 128");
    }
    Ok(segments)
}

fn method(text: &str) -> Result<Method, &'static str> {
    match text.to_ascii_uppercase().as_str() {
        "*" | "ALL" | "ANY" => Err("is not a method; leave `methods` out to match all"),
        name => name.parse().map_err(|_| "is not a method; write a list like [GET, POST]"),
    }
}
