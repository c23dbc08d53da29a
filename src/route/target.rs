//! What `strip_prefix` and `rewrite` make of a request's path and query.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, percent_encode};

use crate::canonical::path::{self, QUERY_VALUE, with_query};
use crate::config::{PathPattern, Rewrite, RewritePiece, Route};
use crate::pattern::{Pattern, Subject};

/// What is encoded in a path. The matched form has no parameters, so a `;` in it was sent as `%3B`.
const PATH: &AsciiSet = &QUERY_VALUE
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b'+')
    .remove(b',')
    .remove(b'=')
    .remove(b':')
    .remove(b'@')
    .remove(b'[')
    .remove(b']');
const PATH_WITH_PARAMETERS: &AsciiSet = &PATH.remove(b';');

/// Well under what a URI can hold.
const LONGEST_TARGET: usize = 60_000;

/// Groups came together as a dot segment, which would lead out of the path that `rewrite` names,
/// or as too long a target.
#[derive(Debug)]
pub struct BadRewrite;

/// The start of a resolved path that `route` strips, as it was sent and with no final slash.
pub fn stripped_prefix<'a>(route: &Route, resolved: &'a str) -> Option<&'a str> {
    split_prefix(route, resolved).map(|(prefix, _)| prefix)
}

fn split_prefix<'a>(route: &Route, resolved: &'a str) -> Option<(&'a str, &'a str)> {
    match &route.path {
        PathPattern::Prefix(prefix) | PathPattern::Exact(prefix) if route.strip_prefix => {
            Some(path::split_prefix(resolved, prefix.len()))
        }
        _ => None,
    }
}

/// The path and query that `route` forwards, unless it leaves them as they are.
pub fn forwarded_target(
    route: &Route,
    resolved: &str,
    query: Option<&str>,
) -> Result<Option<String>, BadRewrite> {
    match &route.rewrite {
        Some(rewrite) => rewritten(route, rewrite, resolved, query).map(Some),
        None => Ok(split_prefix(route, resolved).map(|(_, rest)| with_query(format!("/{rest}"), query))),
    }
}

fn rewritten(
    route: &Route,
    rewrite: &Rewrite,
    resolved: &str,
    query: Option<&str>,
) -> Result<String, BadRewrite> {
    let (subject, in_path) = match route.case_sensitive {
        true => (path::literal(resolved), PATH_WITH_PARAMETERS),
        false => (path::with_case(resolved).into(), PATH),
    };
    let groups = match &route.path {
        PathPattern::Regex(regex) => groups(regex, &subject, resolved.ends_with('/')),
        _ => Vec::new(),
    };
    let fill = |pieces: &[RewritePiece], encoded| -> String {
        let texts = pieces.iter().map(|piece| match piece {
            RewritePiece::Text(text) => text.as_str().into(),
            RewritePiece::Group(index) => {
                Cow::from(percent_encode(groups.get(*index).map_or(&[], Vec::as_slice), encoded))
            }
        });
        texts.collect()
    };

    let mut path = fill(&rewrite.path, in_path);
    if !path.starts_with('/') {
        path.insert(0, '/');
    }
    if path::resolved(&path).as_deref() != Ok(&path) {
        return Err(BadRewrite);
    }
    let own = fill(&rewrite.query, QUERY_VALUE);
    let queries = [Some(&*own), query.filter(|_| rewrite.keeps_query)];
    let query = Vec::from_iter(queries.into_iter().flatten().filter(|query| !query.is_empty())).join("&");
    let target = with_query(path, Some(&*query).filter(|query| !query.is_empty()));
    if target.len() > LONGEST_TARGET { Err(BadRewrite) } else { Ok(target) }
}

/// A final slash is no part of the matched form, but a group that can take it in gets it.
fn groups(regex: &Pattern, subject: &[u8], has_final_slash: bool) -> Vec<Vec<u8>> {
    let slashed = (has_final_slash && !subject.ends_with(b"/")).then(|| [subject, b"/"].concat());
    let found = slashed.as_deref().into_iter().chain([subject]).find_map(|subject| {
        let captures = regex.captures(&Subject::new(subject))?;
        Some(captures.into_iter().map(|group| subject[group].into()).collect())
    });
    found.unwrap_or_default()
}
