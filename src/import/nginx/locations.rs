//! A server's `location` blocks, and which of them nginx picks for a path.

use regex::{Regex, RegexBuilder};

use super::directive::Directive;
use super::notes::Notes;
use super::path_regex::PathRegex;
use super::scope::Scope;
use super::servers::Server;

pub struct Location<'a> {
    /// Counts from 0 within a server.
    pub id: usize,
    pub directive: &'a Directive,
    pub scope: Scope<'a>,
    pub matcher: Matcher,
    pub nested: Vec<Location<'a>>,
}

pub enum Matcher {
    Exact(String),
    Prefix {
        path: String,
        /// `^~`: the regular expressions beside it are not tried once it has matched.
        beats_regexes: bool,
    },
    Regex {
        as_in_nginx: Regex,
        rewritten: PathRegex,
        /// The expression could not be carried over, and this one matches more paths.
        is_widened: bool,
    },
}

impl<'a> Location<'a> {
    /// The server itself, which takes the paths that none of its locations does.
    pub fn root(server: &Server<'a>, notes: &Notes) -> Self {
        // A server's `return` runs before a location is looked for.
        let has_locations = server.scope.own("return").is_empty();
        Self {
            id: 0,
            directive: server.directive,
            scope: server.scope.clone(),
            matcher: Matcher::Prefix { path: "/".into(), beats_regexes: false },
            nested: if has_locations { nested(&server.scope, &mut 0, notes) } else { Vec::new() },
        }
    }

    /// This one and all that are inside it, in the order of their ids.
    pub fn all(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.nested.iter().flat_map(Self::all)).collect()
    }

    /// `None` for a regular expression.
    pub fn path(&self) -> Option<&str> {
        match &self.matcher {
            Matcher::Exact(path) | Matcher::Prefix { path, .. } => Some(path),
            Matcher::Regex { .. } => None,
        }
    }

    pub fn prefix(&self) -> Option<&str> {
        self.path().filter(|_| matches!(self.matcher, Matcher::Prefix { .. }))
    }

    pub fn beats_regexes(&self) -> bool {
        matches!(self.matcher, Matcher::Prefix { beats_regexes: true, .. })
    }

    pub fn matches(&self, path: &str) -> bool {
        match &self.matcher {
            Matcher::Exact(own) => path == own,
            Matcher::Prefix { path: own, .. } => path.starts_with(own),
            Matcher::Regex { as_in_nginx, .. } => as_in_nginx.is_match(path),
        }
    }

    /// nginx takes an exact match at once. Otherwise it goes down the longest prefixes, and on its way
    /// back up takes the first regular expression that matches. If none does, the deepest prefix wins.
    pub fn select(&self, path: &str) -> &Self {
        let matching = || self.nested.iter().filter(|location| location.matches(path));
        if let Some(exact) = matching().find(|location| matches!(location.matcher, Matcher::Exact(_))) {
            return exact;
        }
        let longest =
            matching().filter_map(|found| Some((found.prefix()?.len(), found))).max_by_key(|by| by.0);
        let deepest = longest.map_or(self, |(_, location)| location.select(path));
        match longest {
            Some((_, location)) if location.beats_regexes() || deepest.prefix().is_none() => deepest,
            _ => matching().find(|location| location.path().is_none()).unwrap_or(deepest),
        }
    }
}

fn nested<'a>(outer: &Scope<'a>, last_id: &mut usize, notes: &Notes) -> Vec<Location<'a>> {
    let mut locations = Vec::new();
    for &directive in outer.own("location") {
        let Some(matcher) = notes.or_skip(directive, matcher(&directive.args.concat())) else { continue };
        let scope = outer.inside(directive);
        *last_id += 1;
        locations.push(Location {
            id: *last_id,
            directive,
            matcher,
            nested: nested(&scope, last_id, notes),
            scope,
        });
    }
    locations
}

fn matcher(written: &str) -> Result<Matcher, &'static str> {
    if let Some(source) = written.strip_prefix('~') {
        let (source, ignores_case) = source.strip_prefix('*').map_or((source, false), |rest| (rest, true));
        let candidates = [source.into(), without_assertions(source), fixed_beginning(source), "^/".into()];
        let parsed = candidates.iter().find_map(|candidate: &String| {
            Some(Matcher::Regex {
                rewritten: PathRegex::parse(candidate)?,
                as_in_nginx: RegexBuilder::new(candidate).case_insensitive(ignores_case).build().ok()?,
                is_widened: candidate != source,
            })
        });
        return parsed.ok_or("it is not a regular expression");
    }
    let path = written.strip_prefix("^~").or(written.strip_prefix('=')).unwrap_or(written);
    match path {
        _ if written.starts_with('=') && path.starts_with('/') => Ok(Matcher::Exact(path.into())),
        _ if !path.is_empty() && !path.starts_with('/') => Err("no request reaches it directly"),
        _ => {
            let path = if path.is_empty() { "/" } else { path }.into();
            Ok(Matcher::Prefix { path, beats_regexes: written.starts_with("^~") })
        }
    }
}

/// Without its look-arounds and word boundaries, an expression matches all that it did, and more.
fn without_assertions(source: &str) -> String {
    let (mut kept, mut rest) = (String::new(), source);
    let (mut open_groups, mut in_class) = (0_usize, false);
    while let Some(c) = rest.chars().next() {
        let length = rest.chars().take(if c == '\\' { 2 } else { 1 }).map(char::len_utf8).sum();
        let token = &rest[..length];
        let starts_assertion = ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|start| rest.starts_with(start));
        in_class = (in_class || token == "[") && token != "]";
        match token {
            "(" if !in_class && (open_groups > 0 || starts_assertion) => open_groups += 1,
            ")" if !in_class && open_groups > 0 => open_groups -= 1,
            r"\b" | r"\B" if !in_class => {}
            _ if open_groups == 0 => kept += token,
            _ => {}
        }
        rest = &rest[length..];
    }
    kept
}

/// The whole segments that every match starts with, as an expression.
fn fixed_beginning(source: &str) -> String {
    let anchored = source.strip_prefix('^').filter(|_| !source.contains('|')).unwrap_or_default();
    let end = anchored.find(|c: char| !c.is_ascii_alphanumeric() && !"/_-".contains(c));
    let (fixed, rest) = anchored.split_at(end.unwrap_or(anchored.len()));
    let is_last_optional = rest.starts_with(['?', '*', '{']);
    let fixed = &fixed[..fixed.len().saturating_sub(is_last_optional.into())];
    format!("^{}", fixed.rfind('/').map_or("/", |slash| &fixed[..=slash]))
}
