//! nginx's prefixes, exact paths and PCRE expressions, as patterns that match the same text here.

use std::collections::BTreeMap;

use regex::Regex;
use regex_syntax::hir::{HirKind, Literal, Look};

#[derive(Clone)]
pub struct Pattern {
    /// In the syntax of `path_regex`, where letter case counts.
    pub source: String,
    /// The text that every match starts with.
    beginning: String,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Prefix,
    Exact,
    Regex(Regex),
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Pattern {
    pub fn prefix(text: &str) -> Self {
        Self { source: format!("^{}", escape(text)), beginning: text.into(), kind: Kind::Prefix }
    }

    pub fn exact(text: &str) -> Self {
        Self { source: format!("^{}$", escape(text)), beginning: text.into(), kind: Kind::Exact }
    }

    /// A prefix, with all that follows it as group 1.
    pub fn rest_after(text: &str) -> Self {
        Self { source: format!("^{}(.*)", escape(text)), ..Self::prefix(text) }
    }

    pub fn pcre(written: &str, ignores_case: bool) -> Result<Self, String> {
        let source = format!("{}{}", if ignores_case { "(?i)" } else { "" }, translated(written));
        let regex = Regex::new(&source).map_err(|_| "a route cannot match as this expression does")?;
        Ok(Self { beginning: beginning(&source).unwrap_or_default(), source, kind: Kind::Regex(regex) })
    }

    /// For an expression that [`Self::pcre`] refuses: a pattern that matches all that it does, and more.
    pub fn wider_than(written: &str, ignores_case: bool) -> Self {
        let candidates = [without_assertions(written), whole_segments(written)];
        candidates.iter().find_map(|wider| Self::pcre(wider, ignores_case).ok()).unwrap_or(Self::prefix("/"))
    }

    pub fn matches(&self, text: &str) -> bool {
        match &self.kind {
            Kind::Prefix => text.starts_with(&self.beginning),
            Kind::Exact => text == self.beginning,
            Kind::Regex(regex) => regex.is_match(text),
        }
    }

    pub fn regex(&self) -> Option<&Regex> {
        if let Kind::Regex(regex) = &self.kind { Some(regex) } else { None }
    }

    /// Whether it matches all text that starts with `start`, or none. `None` if that depends on the rest.
    pub fn matches_from(&self, start: &str) -> Option<bool> {
        let is_past_beginning = start.starts_with(&self.beginning);
        match self.kind {
            _ if !is_past_beginning && !self.beginning.starts_with(start) => Some(false),
            Kind::Prefix if is_past_beginning => Some(true),
            Kind::Exact if start.len() > self.beginning.len() => Some(false),
            _ => None,
        }
    }

    /// The same for all text that `known` matches.
    pub fn given(&self, known: &Self) -> Option<bool> {
        match known.kind {
            _ if self == known => Some(true),
            Kind::Exact => Some(self.matches(&known.beginning)),
            _ => self.matches_from(&known.beginning),
        }
    }
}

/// Leaves hyphens as they are, so that paths stay legible.
pub fn escape(text: &str) -> String {
    regex::escape(text).replace(r"\-", "-")
}

fn beginning(source: &str) -> Option<String> {
    let HirKind::Concat(pieces) = regex_syntax::parse(source).ok()?.into_kind() else { return None };
    match (pieces.first()?.kind(), pieces.get(1)?.kind()) {
        (HirKind::Look(Look::Start), HirKind::Literal(Literal(text))) => {
            String::from_utf8(text.to_vec()).ok()
        }
        _ => None,
    }
}

/// Each character or escape, whether it is inside a class, and the text from it on.
fn tokens(source: &str) -> impl Iterator<Item = (&str, bool, &str)> {
    let (mut rest, mut class_length) = (source, None);
    std::iter::from_fn(move || {
        let length = match rest.find(":]") {
            Some(end) if class_length.is_some() && rest.starts_with("[:") => end + 2,
            _ if class_length.is_none() && rest.starts_with("[^") => 2,
            _ => rest.chars().take(if rest.starts_with('\\') { 2 } else { 1 }).map(char::len_utf8).sum(),
        };
        let item = (&rest[..length], class_length.is_some(), rest);
        class_length = match (item.0, class_length) {
            ("[" | "[^", None) => Some(0),
            ("]", Some(1..)) | (_, None) => None,
            (_, Some(length)) => Some(length + 1),
        };
        rest = &rest[length..];
        (length > 0).then_some(item)
    })
}

/// Rewrites what both syntaxes accept but read differently.
fn translated(written: &str) -> String {
    let mut source = String::new();
    for (token, in_class, rest) in tokens(written) {
        if !in_class && let Some(end) = final_lookahead(rest) {
            return source + &end;
        }
        source += match (token, in_class) {
            // PCRE's also matches before a final line feed, so `\.php$` takes `/a.php%0A`. Patterns see SUB for it.
            ("$" | r"\Z", false) => r"\x1a?$",
            // PCRE's hold only ASCII.
            (r"\d", _) => "[0-9]",
            (r"\D", _) => "[^0-9]",
            (r"\w", _) => "[[:word:]]",
            (r"\W", _) => "[[:^word:]]",
            (r"\s", _) => "[[:space:]]",
            (r"\S", _) => "[[:^space:]]",
            (r"\b", false) => r"(?-u:\b)",
            (r"\<", _) => "<",
            (r"\>", _) => ">",
            ("[", true) => r"\[",
            ("&", true) => r"\&",
            ("~", true) => r"\~",
            _ => token,
        };
    }
    source
}

/// Spells out a negative look-ahead for fixed words that ends an expression, as in `/\.(?!well-known)`.
fn final_lookahead(rest: &str) -> Option<String> {
    let (words, after) = rest.strip_prefix("(?!")?.split_once(')')?;
    let fixed = |word: &str| match regex_syntax::parse(word).ok()?.into_kind() {
        HirKind::Literal(Literal(text)) => {
            String::from_utf8(text.into()).ok().filter(|text| text.len() <= 40)
        }
        _ => None,
    };
    let words: Vec<_> = words.split('|').map(fixed).collect::<Option<_>>()?;
    ["", ".*"].contains(&after).then(|| starting_with_none(words.iter().map(String::as_str).collect()))
}

fn starting_with_none(words: Vec<&str>) -> String {
    let mut by_first: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for word in words {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        by_first.entry(regex::escape(first)).or_default().push(rest);
    }
    let other = format!("$|[^{}]", String::from_iter(by_first.keys().cloned()));
    let unfinished = by_first.into_iter().filter(|(_, rests)| !rests.contains(&""));
    let deeper = unfinished.map(|(first, rests)| format!("|{first}{}", starting_with_none(rests)));
    format!("(?:{other}{})", String::from_iter(deeper))
}

fn without_assertions(written: &str) -> String {
    let (mut kept, mut open_groups) = (String::new(), 0_usize);
    for (token, in_class, rest) in tokens(written) {
        let starts_assertion = ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|start| rest.starts_with(start));
        match token {
            "(" if !in_class && (open_groups > 0 || starts_assertion) => open_groups += 1,
            ")" if !in_class && open_groups > 0 => open_groups -= 1,
            _ if open_groups == 0 => kept += token,
            _ => {}
        }
    }
    kept
}

/// The whole segments that every match starts with, as an expression.
fn whole_segments(written: &str) -> String {
    let anchored = written.strip_prefix('^').filter(|_| !written.contains('|')).unwrap_or_default();
    let end = anchored.find(|c: char| !c.is_ascii_alphanumeric() && !"/_-".contains(c));
    let (fixed, rest) = anchored.split_at(end.unwrap_or(anchored.len()));
    let is_last_optional = rest.starts_with(['?', '*', '{']);
    let fixed = &fixed[..fixed.len().saturating_sub(is_last_optional.into())];
    format!("^{}", fixed.rfind('/').map_or("/", |slash| &fixed[..=slash]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_matches_what_it_does_in_pcre() {
        for (written, taken, left) in [
            (r"\.php$", "/a.php\x1a", "/a.php/"),
            (r"^/\d[\w-]$", "/1-", "/\u{661}a"),
            (r"^/[]$[]+[^]a]$", "/]$[b", "/]]"),
            (r"^/[[:alpha:]&&]\<", "/&<", "/1<"),
            (r"/\.(?!well-known|web)", "/.well-known/.we", "/.well-known/.webs"),
        ] {
            let pattern = Pattern::pcre(written, false).unwrap();
            assert!(pattern.matches(taken) && !pattern.matches(left), "{written} became {}", pattern.source);
        }
    }
}
