//! A server's `location` blocks, as a list whose first match is the one that nginx picks.
//!
//! nginx takes an exact match at once. Otherwise it goes down the longest prefixes, and on its way
//! back up takes the first regular expression that matches. If none does, the deepest prefix wins.

use std::cmp::Reverse;

use super::directive::{Directive, PASSES};
use super::notes::Notes;
use super::pattern::Pattern;
use super::scope::Scope;

pub struct Location<'a> {
    pub directive: &'a Directive,
    pub scope: Scope<'a>,
    pub kind: Kind,
    /// Empty for a regular expression.
    pub path: String,
    pattern: Pattern,
    nested: Vec<Location<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Exact,
    Prefix,
    /// `^~`: the regular expressions beside it are not tried once it has matched.
    FinalPrefix,
    Regex,
    /// The expression could not be carried over, and its pattern matches more paths.
    WidenedRegex,
}

/// One way to reach a location.
pub struct Entry<'l, 'a> {
    /// The path must match all of them.
    pub patterns: Vec<Pattern>,
    pub location: &'l Location<'a>,
    /// The path lacks only the location's final slash, and nginx redirects to add it.
    pub adds_slash: bool,
}

impl<'a> Location<'a> {
    /// The server itself, which takes the paths that none of its locations does.
    pub fn root(directive: &'a Directive, scope: &Scope<'a>, notes: &Notes) -> Self {
        let (path, pattern) = ("/".into(), Pattern::prefix("/"));
        Self {
            directive,
            scope: scope.clone(),
            kind: Kind::Prefix,
            path,
            pattern,
            nested: nested(scope, notes),
        }
    }

    /// The last takes every path.
    pub fn entries(&self) -> Vec<Entry<'_, 'a>> {
        let mut entries = Vec::new();
        self.list_exact(&[], &mut entries);
        self.list(&[], &mut entries);
        entries
    }

    pub fn is_regex(&self) -> bool {
        matches!(self.kind, Kind::Regex | Kind::WidenedRegex)
    }

    /// Longest first.
    fn prefixes(&self) -> Vec<&Self> {
        let mut prefixes: Vec<_> = self
            .nested
            .iter()
            .filter(|inner| matches!(inner.kind, Kind::Prefix | Kind::FinalPrefix))
            .collect();
        prefixes.sort_by_key(|inner| Reverse(inner.path.len()));
        prefixes
    }

    /// `longer` are the prefixes further out that take a path before it can get here.
    fn list_exact<'l>(&'l self, longer: &[&Self], entries: &mut Vec<Entry<'l, 'a>>) {
        let mut add = |path: &str, location, adds_slash| {
            if path.starts_with(&self.path) && !longer.iter().any(|other| other.pattern.matches(path)) {
                entries.push(Entry { patterns: vec![Pattern::exact(path)], location, adds_slash });
            }
        };
        for inner in &self.nested {
            if inner.kind == Kind::Exact {
                add(&inner.path, inner, false);
            }
            let passes = PASSES.iter().any(|pass| !inner.scope.own(pass).is_empty());
            if let Some(bare) = inner.path.strip_suffix('/').filter(|_| passes)
                && !self.nested.iter().any(|other| other.path == bare)
            {
                let exact =
                    self.nested.iter().find(|other| other.kind == Kind::Exact && other.path == inner.path);
                add(bare, exact.unwrap_or(inner), true);
            }
        }
        let prefixes = self.prefixes();
        for (at, inner) in prefixes.iter().enumerate().filter(|(_, inner)| !inner.nested.is_empty()) {
            inner.list_exact(&[longer, &prefixes[..at]].concat(), entries);
        }
    }

    /// Lists what may take a path under this prefix. `outer` are the expressions further out that still apply.
    fn list<'l>(&'l self, outer: &[&'l Self], entries: &mut Vec<Entry<'l, 'a>>) {
        let regexes: Vec<_> =
            self.nested.iter().filter(|inner| inner.is_regex()).chain(outer.iter().copied()).collect();
        // Most prefixes simply lose to the expressions. The others go first, with those that extend them.
        let prefixes = self.prefixes();
        let special: Vec<_> = prefixes.iter().copied().filter(|inner| inner.changes_order()).collect();
        let (early, late): (Vec<_>, Vec<_>) = prefixes
            .into_iter()
            .partition(|inner| special.iter().any(|start| inner.path.starts_with(&start.path)));
        for inner in early {
            inner.list(if inner.kind == Kind::FinalPrefix { outer } else { &regexes }, entries);
        }
        for regex in regexes {
            regex.list_regex(vec![self.pattern.clone()], entries);
        }
        late.into_iter().for_each(|inner| inner.list(&[], entries));
        entries.push(Entry { patterns: vec![self.pattern.clone()], location: self, adds_slash: false });
    }

    /// Inside an expression nginx looks only for further expressions.
    fn list_regex<'l>(&'l self, mut patterns: Vec<Pattern>, entries: &mut Vec<Entry<'l, 'a>>) {
        patterns.push(self.pattern.clone());
        for inner in self.nested.iter().filter(|inner| inner.is_regex() && self.kind == Kind::Regex) {
            inner.list_regex(patterns.clone(), entries);
        }
        entries.push(Entry { patterns, location: self, adds_slash: false });
    }

    fn changes_order(&self) -> bool {
        self.kind == Kind::FinalPrefix || self.is_regex() || self.nested.iter().any(Self::changes_order)
    }
}

fn nested<'a>(outer: &Scope<'a>, notes: &Notes) -> Vec<Location<'a>> {
    let location = |&directive: &&'a Directive| {
        let (kind, path, pattern) = notes.or_skip(directive, matcher(&directive.args.concat()))?;
        let scope = outer.inside(directive);
        Some(Location { directive, kind, path, pattern, nested: nested(&scope, notes), scope })
    };
    outer.own("location").iter().filter_map(location).collect()
}

fn matcher(written: &str) -> Result<(Kind, String, Pattern), &'static str> {
    if let Some(source) = written.strip_prefix('~') {
        let (source, ignores_case) = source.strip_prefix('*').map_or((source, false), |rest| (rest, true));
        return Ok(match Pattern::pcre(source, ignores_case) {
            Ok(pattern) => (Kind::Regex, String::new(), pattern),
            Err(_) => (Kind::WidenedRegex, String::new(), Pattern::wider_than(source, ignores_case)),
        });
    }
    let path = written.strip_prefix("^~").or(written.strip_prefix('=')).unwrap_or(written);
    match path {
        _ if written.starts_with('=') && path.starts_with('/') => {
            Ok((Kind::Exact, path.into(), Pattern::exact(path)))
        }
        _ if written == "=" || (!path.is_empty() && !path.starts_with('/')) => {
            Err("no request reaches it directly")
        }
        _ => {
            let path = if path.is_empty() { "/" } else { path };
            let kind = if written.starts_with("^~") { Kind::FinalPrefix } else { Kind::Prefix };
            Ok((kind, path.into(), Pattern::prefix(path)))
        }
    }
}
