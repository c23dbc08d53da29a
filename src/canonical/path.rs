//! A path in its two forms: the one the upstream gets, and the one routes are matched against.

use std::borrow::Cow;
use std::ops::BitOr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str};

/// What is encoded so that text stays one value in a query.
pub const QUERY_VALUE: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

/// A dot segment that some servers would resolve and others would not, such as `/a/..;/b`.
#[derive(Debug, PartialEq)]
pub struct HiddenDotSegment;

/// Whether `path` is its own resolved and matched form, but for a final slash.
fn is_plain(path: &str) -> bool {
    // With no early exit, these compile to vector instructions.
    let bytes = path.as_bytes();
    let is_odd = |&byte: &u8| matches!(byte, b'%' | b';' | b'\\' | b'A'..=b'Z');
    let starts_oddly = |&[a, b]: &[u8; 2]| (a == b'/') & matches!(b, b'/' | b'.');
    !bytes.iter().map(is_odd).fold(false, bool::bitor)
        && !bytes.array_windows().map(starts_oddly).fold(false, bool::bitor)
}

/// The path for the upstream: as it came, with dot segments resolved (RFC 3986, 5.2.4).
pub fn resolved(path: &str) -> Result<Cow<'_, str>, HiddenDotSegment> {
    if is_plain(path) {
        return Ok(path.into());
    }
    let mut kept = Vec::new();
    let (mut changed, mut ends_in_dots) = (false, false);
    for segment in path.split('/').skip(1) {
        let decoded = Cow::from(percent_decode_str(segment));
        ends_in_dots = is_dots(&decoded);
        changed |= ends_in_dots;
        if *decoded == *b".." {
            kept.pop();
        } else if !ends_in_dots {
            let mut pieces = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
            if pieces.any(|piece| piece.split(|&byte| byte == b';').next().is_some_and(is_dots)) {
                return Err(HiddenDotSegment);
            }
            kept.push(segment);
        }
    }
    if !changed {
        return Ok(path.into());
    }
    kept.extend(ends_in_dots.then_some(""));
    Ok(format!("/{}", kept.join("/")).into())
}

fn is_dots(segment: &[u8]) -> bool {
    matches!(segment, b"." | b"..")
}

/// A resolved path decoded and in lower case, with no parameters and no empty segment.
pub fn matched(path: &str) -> Cow<'_, [u8]> {
    if path.starts_with('/') && is_plain(path) {
        let trimmed = path.strip_suffix('/').filter(|rest| !rest.is_empty());
        return trimmed.unwrap_or(path).as_bytes().into();
    }
    let mut form = with_case(path);
    form.make_ascii_lowercase();
    form.into()
}

/// The matched form, but in the letter case that it was sent in.
pub fn with_case(path: &str) -> Vec<u8> {
    let (mut form, mut rest) = (Vec::with_capacity(path.len()), path);
    while let Some((name, after)) = first_segment(rest) {
        form.push(b'/');
        form.extend(percent_decode_str(name));
        rest = after;
    }
    if form.is_empty() {
        form.push(b'/');
    }
    form
}

/// A resolved path decoded and with its slashes merged, and otherwise as it was sent. nginx matches this.
pub fn literal(path: &str) -> Cow<'_, [u8]> {
    let mut form = Cow::from(percent_decode_str(path));
    if form.array_windows().any(|pair| pair == b"//") {
        form.to_mut().dedup_by(|a, b| [*a, *b] == *b"//");
    }
    form
}

/// The matched form of a path as it was sent.
pub fn of_request(sent: &str) -> Cow<'_, [u8]> {
    match resolved(sent) {
        Ok(Cow::Owned(resolved)) => matched(&resolved).into_owned().into(),
        _ => matched(sent),
    }
}

/// The segments of a path in its matched form.
pub fn segments(matched: &[u8]) -> impl Iterator<Item = &[u8]> {
    matched.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

/// Splits a resolved path, byte for byte, at the separator after `count` segments of its matched form.
pub fn split_prefix(path: &str, count: usize) -> (&str, &str) {
    let rest = (0..count).fold(path, |rest, _| first_segment(rest).map_or("", |(_, after)| after));
    (&path[..path.len() - rest.len()], after_separator(rest).unwrap_or(rest))
}

pub fn with_query(mut path: String, query: Option<&str>) -> String {
    path.extend(query.into_iter().flat_map(|query| ["?", query]));
    path
}

/// The first segment's name, still encoded, and all that follows its parameters.
fn first_segment(mut path: &str) -> Option<(&str, &str)> {
    loop {
        path = after_parameters(path);
        match after_separator(path) {
            Some(rest) => path = rest,
            None if path.is_empty() => return None,
            None => break,
        }
    }
    let ends_name = |&(at, symbol): &(usize, char)| {
        matches!(symbol, ';' | '/' | '\\') || after_separator(&path[at..]).is_some()
    };
    let end = path.char_indices().find(ends_name);
    let (name, rest) = path.split_at(end.map_or(path.len(), |(at, _)| at));
    Some((name, after_parameters(rest)))
}

fn after_parameters(text: &str) -> &str {
    if !text.starts_with(';') {
        return text;
    }
    text.find('/').map_or("", |slash| &text[slash..])
}

/// Some servers decode before they split, and some take a backslash for a slash.
fn after_separator(text: &str) -> Option<&str> {
    match text.as_bytes() {
        [b'/' | b'\\', ..] => text.get(1..),
        [b'%', b'2', b'f' | b'F', ..] | [b'%', b'5', b'c' | b'C', ..] => text.get(3..),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dot_segments_change_for_the_upstream() {
        for (sent, forwarded) in [
            ("/a/b/c/./../../g", "/a/g"),
            ("/a/%2e%2E/B%20c", "/B%20c"),
            ("/a/b/..", "/a/"),
            ("/../..", "/"),
            ("//A;x/.well-known/a%2Fb/", "//A;x/.well-known/a%2Fb/"),
            ("/a/...", "/a/..."),
        ] {
            assert_eq!(resolved(sent).as_deref(), Ok(forwarded));
        }
    }

    #[test]
    fn a_dot_segment_that_servers_disagree_on_is_refused() {
        for path in ["/a/..;/b", "/a%2F..%2Fb", "/a/.;x", "/a\\..\\b", "/;%2f.."] {
            assert_eq!(resolved(path), Err(HiddenDotSegment), "{path}");
        }
    }

    #[test]
    fn a_plain_path_is_matched_in_place() {
        assert!(matches!(matched("/a/b.c/"), Cow::Borrowed(b"/a/b.c")));
        assert!(matches!(matched("/"), Cow::Borrowed(b"/")));
    }

    #[test]
    fn a_prefix_is_dropped_however_it_was_spelled() {
        for (path, rest) in
            [("/api", "/"), ("/api/", "/"), ("//API;v=1/A%2Fb//", "/A%2Fb//"), ("/%61pi%2Fx", "/x")]
        {
            assert_eq!(split_prefix(path, 1).1, &rest[1..]);
        }
    }
}
