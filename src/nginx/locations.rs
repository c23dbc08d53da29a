//! A server's `location` blocks as one flat list, ordered so that routes pick the one nginx would.

use std::collections::HashSet;

use serde_yaml::Value;

use super::notes::Notes;
use super::scope::Scope;
use super::syntax::Directive;
use super::yaml;

pub struct Location<'a> {
    pub directive: &'a Directive,
    pub scope: Scope<'a>,
    pub pattern: Pattern,
    /// `^~`: no regular expression is tried once this prefix has matched.
    beats_regexes: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Pattern {
    Prefix(String),
    Exact(String),
    Regex(String),
}

impl Pattern {
    pub fn to_yaml(&self) -> [(&'static str, Value); 2] {
        // nginx compares decoded paths, and gives `*` no meaning.
        let literal = |path: &str| path.replace('%', "%25").replace('*', "%2A").into();
        match self {
            Self::Prefix(path) => [("path", literal(path)), ("exact", Value::Null)],
            Self::Exact(path) => [("path", literal(path)), ("exact", true.into())],
            Self::Regex(regex) => [("path_regex", regex.as_str().into()), ("exact", Value::Null)],
        }
    }

    /// Routes see through letter case and extra slashes.
    pub fn normalized(&self) -> Self {
        let normal = |path: &str| {
            path.split('/')
                .filter(|part| !part.is_empty())
                .flat_map(|part| ["/", part])
                .collect::<String>()
                .to_ascii_lowercase()
        };
        match self {
            Self::Prefix(path) => Self::Prefix(normal(path)),
            Self::Exact(path) => Self::Exact(normal(path)),
            Self::Regex(_) => self.clone(),
        }
    }
}

pub fn of<'a>(server: &Scope<'a>, notes: &Notes) -> Vec<Location<'a>> {
    let mut locations = Vec::new();
    flatten(server, "/", &mut locations, notes);
    keep_precedence(&mut locations, notes);

    let mut taken = HashSet::new();
    for repeat in locations.extract_if(.., |location| !taken.insert(location.pattern.normalized())) {
        notes
            .left_out(repeat.directive, "it differs from an earlier location only by letter case or slashes");
    }
    let ends_inside_a_segment =
        |location: &&Location<'_>| prefix(location).is_some_and(|path| !path.ends_with('/'));
    if let Some(location) = locations.iter().find(ends_inside_a_segment) {
        notes.add(
            location.directive,
            "here and below, a prefix now matches whole segments: /a covers /a/b but not /ab",
        );
    }
    locations
}

/// Restates the two rules of nginx that routes lack: `/a/` takes what is under `/a` from it, and a
/// `^~` prefix wins over every regular expression.
fn keep_precedence(locations: &mut [Location<'_>], notes: &Notes) {
    let prefixes: HashSet<String> = locations.iter().filter_map(prefix).map(str::to_owned).collect();
    let has_regex = locations.iter().any(|location| matches!(location.pattern, Pattern::Regex(_)));
    for location in locations.iter_mut() {
        let Some(path) = prefix(location).map(str::to_owned) else { continue };
        if prefixes.contains(&format!("{path}/")) {
            location.pattern = Pattern::Exact(path);
        } else if location.beats_regexes && has_regex {
            let is_innermost = location.scope.own("location").is_empty()
                && !prefixes.iter().any(|other| other.len() > path.len() && other.starts_with(&path));
            // A third slash starts a path in the URL, and a path_regex has no prefix to strip.
            let keeps_path =
                location.scope.own("proxy_pass").iter().all(|pass| pass.arg(0).matches('/').count() <= 2);
            if is_innermost && keeps_path {
                location.pattern = Pattern::Regex(prefix_as_regex(&path));
            } else {
                notes.add(
                    location.directive,
                    "`^~` is lost here: a matching path_regex wins over this prefix",
                );
            }
        }
    }
    if has_regex {
        locations.sort_by_key(|location| !location.beats_regexes);
    }
}

fn prefix_as_regex(path: &str) -> String {
    match path.strip_suffix('/') {
        Some(folder) => format!("^{}(/|$)", regex::escape(folder)),
        None => format!("^{}", regex::escape(path)),
    }
}

fn prefix<'l>(location: &'l Location<'_>) -> Option<&'l str> {
    match &location.pattern {
        Pattern::Prefix(path) => Some(path),
        _ => None,
    }
}

/// Inner locations go first, as nginx tries their regular expressions first.
fn flatten<'a>(outer: &Scope<'a>, under: &str, all: &mut Vec<Location<'a>>, notes: &Notes) {
    let mut regexes = Vec::new();
    for &directive in outer.own("location") {
        let Some(pattern) = notes.keep(directive, pattern(directive, under)) else { continue };
        let beats_regexes = directive.arg(0).starts_with("^~");
        let location = Location { directive, scope: outer.inside(directive), pattern, beats_regexes };
        if let Pattern::Regex(_) = location.pattern {
            flatten(&location.scope, under, &mut regexes, notes);
            regexes.push(location);
        } else {
            flatten(&location.scope, prefix(&location).unwrap_or(under), all, notes);
            all.push(location);
        }
    }
    all.extend(regexes);
}

fn pattern(location: &Directive, under: &str) -> Result<Pattern, String> {
    let written = location.args.concat();
    let pattern = if let Some(path) = written.strip_prefix('=') {
        Pattern::Exact(path.into())
    } else if let Some(regex) = written.strip_prefix("~*").or(written.strip_prefix('~')) {
        // The matched form of a path has no final slash.
        let regex = match regex.strip_suffix("/$") {
            Some(path) if path != "^" && !path.ends_with('\\') => format!("{path}/?$"),
            _ => regex.into(),
        };
        let folder = under.trim_end_matches('/');
        let is_anchored = folder.is_empty() || regex.starts_with('^') || regex.starts_with(folder);
        Pattern::Regex(if is_anchored { regex } else { format!("^{}.*(?:{regex})", regex::escape(folder)) })
    } else if written.starts_with('@') {
        return Err("no request reaches a named location directly".into());
    } else {
        Pattern::Prefix(written.trim_start_matches("^~").into())
    };
    yaml::verify_route(pattern.to_yaml())?;
    Ok(pattern)
}
