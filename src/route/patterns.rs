//! `path_regex` routes, at a cost that does not grow with their number.
//!
//! Most patterns begin with fixed text, as `^/users/\d+$` does. They are filed under it, so a
//! request tries only those that could match. Many under one beginning are tried in one pass.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::str::Utf8Chunk;

use foldhash::HashMap;
use regex::{Regex, RegexSet, RegexSetBuilder};
use regex_syntax::hir::{HirKind, Literal, Look};

use super::candidate::{Candidate, Wanted};

/// Up to this many patterns are quicker to try one by one.
const FEW: usize = 4;
/// Room for thousands of patterns, and for the automaton that tries them together.
pub const SET_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Patterns {
    case_sensitive: bool,
    by_beginning: HashMap<Vec<u8>, Group>,
    /// Of those beginnings.
    lengths: BTreeSet<usize>,
}

#[derive(Default)]
struct Group {
    /// In order of rank.
    members: Vec<(Regex, Candidate)>,
    together: Option<RegexSet>,
}

impl Patterns {
    pub fn case_sensitive() -> Self {
        Self { case_sensitive: true, ..Self::default() }
    }

    pub fn add(&mut self, regex: &Regex, candidate: Candidate) {
        let mut beginning = fixed_beginning(regex.as_str()).unwrap_or_default();
        if !self.case_sensitive {
            beginning.make_ascii_lowercase();
        }
        self.lengths.insert(beginning.len());
        self.by_beginning.entry(beginning).or_default().members.push((regex.clone(), candidate));
    }

    pub fn compile(&mut self) -> Result<(), regex::Error> {
        for group in self.by_beginning.values_mut().filter(|group| group.members.len() > FEW) {
            let mut set = RegexSetBuilder::new(group.members.iter().map(|(regex, _)| regex.as_str()));
            set.case_insensitive(!self.case_sensitive).size_limit(SET_BYTES).dfa_size_limit(SET_BYTES);
            group.together = Some(set.build()?);
        }
        Ok(())
    }

    /// The route of the lowest rank that fits.
    pub fn find(&self, wanted: Wanted, path: &[u8]) -> Option<&Candidate> {
        let beginnings = self.lengths.iter().map_while(|&length| path.get(..length));
        let groups = beginnings.filter_map(|beginning| self.by_beginning.get(beginning));
        groups.filter_map(|group| group.find(wanted, &as_text(path))).min_by_key(|found| found.rank)
    }
}

impl Group {
    fn find(&self, wanted: Wanted, path: &str) -> Option<&Candidate> {
        let fits = |(_, candidate): &&(Regex, Candidate)| candidate.fit(wanted).is_some();
        let found = match &self.together {
            None => self.members.iter().filter(|(regex, _)| regex.is_match(path)).find(fits),
            Some(set) if set.is_match(path) => {
                set.matches(path).iter().map(|at| &self.members[at]).find(fits)
            }
            Some(_) => None,
        };
        found.map(|(_, candidate)| candidate)
    }
}

/// `.` matches neither a stray byte nor a line break, so `%FF` or `%0A` would slip past `.*`. Each
/// becomes one SUB character, which keeps every other byte in its place.
pub fn as_text(path: &[u8]) -> Cow<'_, str> {
    let mend = |chunk: Utf8Chunk| chunk.valid().replace('\n', "\x1a") + &"\x1a".repeat(chunk.invalid().len());
    match str::from_utf8(path) {
        Ok(text) if !text.contains('\n') => text.into(),
        _ => path.utf8_chunks().map(mend).collect(),
    }
}

/// The ASCII text that every match has at the start of the path.
fn fixed_beginning(pattern: &str) -> Option<Vec<u8>> {
    let HirKind::Concat(pieces) = regex_syntax::parse(pattern).ok()?.into_kind() else { return None };
    match (pieces.first()?.kind(), pieces.get(1)?.kind()) {
        (HirKind::Look(Look::Start), HirKind::Literal(Literal(text))) => {
            Some(text.iter().take_while(|byte| byte.is_ascii()).copied().collect())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use regex::RegexBuilder;

    use super::*;

    #[test]
    fn filing_patterns_finds_what_trying_each_in_order_would() {
        let sources =
            ["^/Ab?c", "^/a/x|/y$", "^/a/.*z$", "q1", "q2", "q3", "q4", "^/a/", "^/a/b", "q", "^/(?:m|n)/"];
        let regexes = sources.map(|source| RegexBuilder::new(source).case_insensitive(true).build().unwrap());
        let mut patterns = Patterns::default();
        for (route, regex) in regexes.iter().enumerate() {
            patterns.add(
                regex,
                Candidate { route, rank: route, methods: Vec::new(), cased: None, has_conditions: false },
            );
        }
        patterns.compile().unwrap();
        let get = Wanted { method: &http::Method::GET, resolved: "", meets: &|_| true };
        for path in ["/", "/ac", "/abc", "/b/y", "/a/x", "/a/bz", "/a/b", "/a/q3", "/q", "/n/1", "/o"] {
            let first = regexes.iter().position(|regex| regex.is_match(path));
            assert_eq!(patterns.find(get, path.as_bytes()).map(|it| it.route), first, "{path}");
        }
        assert_eq!(patterns.find(get, b"/a/\n\xffz").map(|it| it.route), Some(2));
    }
}
