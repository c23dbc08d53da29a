//! A route's `rewrite`: the target that it forwards, with places for what `path_regex` captured.

use crate::pattern::Pattern;

#[derive(Clone, Debug, PartialEq)]
pub struct Rewrite {
    pub written: String,
    pub path: Vec<RewritePiece>,
    /// Goes before the client's query.
    pub query: Vec<RewritePiece>,
    /// False if it was written with a final `?`.
    pub keeps_query: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RewritePiece {
    Text(String),
    /// The index of one of the pattern's groups.
    Group(usize),
}

impl Rewrite {
    /// The error continues a sentence that starts with `text`.
    pub fn parse(text: &str, pattern: Option<&Pattern>) -> Result<Self, String> {
        let is_target =
            format!("/{text}").parse::<http::uri::PathAndQuery>().is_ok() && !text.contains(['#', '{']);
        if !is_target || !text.starts_with(['/', '$']) {
            return Err("is not a path; write it like /v2/$1, with any space or brace percent-encoded".into());
        }
        let target = text.strip_suffix('?').unwrap_or(text);
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        if path.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err("has a dot segment; write the path that it leads to".into());
        }
        Ok(Self {
            written: text.into(),
            path: pieces(path, pattern)?,
            query: pieces(query, pattern)?,
            keeps_query: target == text,
        })
    }
}

fn pieces(text: &str, pattern: Option<&Pattern>) -> Result<Vec<RewritePiece>, String> {
    let mut parts = text.split('$');
    let mut pieces = vec![RewritePiece::Text(parts.next().unwrap_or_default().into())];
    for part in parts {
        let length = match part.starts_with(|c: char| c.is_ascii_digit()) {
            true => 1,
            false => part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()),
        };
        let (name, rest) = part.split_at(length);
        let Some(group) = pattern.and_then(|pattern| pattern.group(name)) else {
            return Err(format!(
                "uses ${name}, but `path_regex` has no such group; write %24 for a dollar sign"
            ));
        };
        pieces.extend([RewritePiece::Group(group), RewritePiece::Text(rest.into())]);
    }
    Ok(pieces)
}
