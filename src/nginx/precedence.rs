//! From a tree of locations to a list of patterns under which routes pick what nginx would.
//!
//! Routes try exact paths, then regular expressions in order, then the longest prefix of whole
//! segments. So the locations are first put in the order that nginx tries them, and a prefix that
//! must win over a later expression becomes an expression too.
//!
//! Routes also ignore letter case and a final slash. Where two locations differ only so, the route
//! that takes both must be no more open than either.

use std::cmp::Reverse;
use std::collections::HashSet;

use regex::RegexBuilder;
use serde_yaml::Value;

use super::action::Action;
use super::locations::{Location, Matcher};
use super::notes::Notes;
use super::path_regex::PathRegex;

/// One route: the paths that it takes, and the location that it stands for.
pub struct Choice<'l> {
    pub pattern: Pattern,
    pub location: &'l Location<'l>,
    /// It answers 501 in place of what the location does.
    pub is_closed: bool,
}

pub enum Pattern {
    Exact(String),
    Prefix(String),
    Regex(PathRegex),
}

impl Pattern {
    pub fn to_yaml(&self) -> [(&'static str, Value); 2] {
        // nginx compares decoded paths, and gives these characters no meaning.
        let literal = |path: &str| {
            let encode = |path: String, c: char| path.replace(c, &format!("%{:02X}", u32::from(c)));
            "%*?#:{".chars().fold(path.into(), encode).into()
        };
        match self {
            Self::Prefix(path) => [("path", literal(path)), ("exact", Value::Null)],
            Self::Exact(path) => [("path", literal(path)), ("exact", true.into())],
            Self::Regex(regex) => [("path_regex", regex.to_string().into()), ("exact", Value::Null)],
        }
    }
}

/// `actions` are by the id of their location.
pub fn choices<'l>(root: &'l Location<'l>, actions: &[Action], notes: &Notes) -> Vec<Choice<'l>> {
    let mut choices = Vec::new();
    for location in root.all() {
        if let Matcher::Exact(path) = &location.matcher {
            choices.push(Choice::new(Pattern::Exact(path.clone()), location));
        }
    }
    in_nginx_order(root, &[], &mut choices);
    let mut choices = as_routes_match(choices, actions, notes);
    close_respellings(root, &mut choices, actions, notes);

    let mut taken = HashSet::new();
    choices.retain(|choice| {
        taken.insert(match &choice.pattern {
            Pattern::Exact(path) => ("exact", matched(path)),
            Pattern::Prefix(path) => ("prefix", matched(path)),
            Pattern::Regex(regex) => ("regex", regex.to_string()),
        })
    });
    for choice in &mut choices {
        if matches!(choice.pattern, Pattern::Regex(_)) && actions[choice.location.id].strips_prefix {
            let why = "some of its paths need a `path_regex`, which cannot strip a prefix";
            notes.closes(choice.location.directive, why);
            choice.is_closed = true;
        }
    }
    choices
}

impl<'l> Choice<'l> {
    fn new(pattern: Pattern, location: &'l Location<'l>) -> Self {
        Self { pattern, location, is_closed: false }
    }
}

/// Lists what may take a path under `parent`, so that the first match is nginx's pick. `outer` are
/// the regular expressions further out that still apply.
fn in_nginx_order<'l>(parent: &'l Location<'l>, outer: &[&'l Location<'l>], list: &mut Vec<Choice<'l>>) {
    let Some(prefix) = parent.prefix() else { return };
    let own = parent.nested.iter().filter(|location| location.path().is_none());
    let regexes: Vec<_> = own.chain(outer.iter().copied()).collect();
    let mut prefixes: Vec<_> =
        parent.nested.iter().filter_map(|inner| Some((inner.prefix()?, inner))).collect();
    prefixes.sort_by_key(|(path, _)| Reverse(path.len()));

    // Most prefixes simply lose to the expressions. The others go first, with those that extend them.
    let changes_order = |inner: &Location<'_>| inner.beats_regexes() || inner.path().is_none();
    let special = prefixes.iter().filter(|(_, inner)| inner.all().into_iter().any(changes_order));
    let special: Vec<_> = special.map(|(path, _)| *path).collect();
    let (early, late): (Vec<_>, Vec<_>) =
        prefixes.into_iter().partition(|(path, _)| special.iter().any(|start| path.starts_with(start)));

    for (_, inner) in early {
        in_nginx_order(inner, if inner.beats_regexes() { outer } else { &regexes }, list);
    }
    for location in regexes {
        if let Matcher::Regex { rewritten, .. } = &location.matcher {
            list.extend(rewritten.under(prefix).map(|regex| Choice::new(Pattern::Regex(regex), location)));
        }
    }
    late.into_iter().for_each(|(_, inner)| in_nginx_order(inner, &[], list));
    list.push(Choice::new(Pattern::Prefix(prefix.into()), parent));
}

/// Restates a list whose first match wins for a router that knows only whole segments and tries
/// prefixes last.
fn as_routes_match<'l>(mut list: Vec<Choice<'l>>, actions: &[Action], notes: &Notes) -> Vec<Choice<'l>> {
    let mut earlier: Vec<String> = Vec::new();
    list.retain(|choice| {
        let Pattern::Prefix(path) = &choice.pattern else { return true };
        let is_reached = !earlier.iter().any(|start| path.starts_with(start));
        earlier.push(path.clone());
        is_reached
    });

    let mut reversed: Vec<Choice<'l>> = Vec::new();
    for choice in list.into_iter().rev() {
        let (Pattern::Prefix(path), location) = (&choice.pattern, choice.location) else {
            reversed.push(choice);
            continue;
        };
        let folder = format!("{}/", path.trim_end_matches('/'));
        let overlaps = |later: &&Choice<'_>| matches!(&later.pattern, Pattern::Regex(regex) if regex.under(&folder).is_some());
        let mut rivals = reversed.iter().filter(overlaps).peekable();
        let mut needs_regex = rivals.peek().is_some();
        // Only a prefix can be stripped, and it does no harm to lose a few paths to a refusal.
        if needs_regex
            && actions[location.id].strips_prefix
            && rivals.all(|rival| !actions[rival.location.id].forwards())
        {
            notes.add(location.directive, "a regular expression that refuses now wins over this prefix");
            needs_regex = false;
        }
        if needs_regex || folder.ends_with("/./") || folder.ends_with("/../") {
            reversed.push(Choice::new(Pattern::Regex(PathRegex::prefix(path)), location));
            continue;
        }
        if *path != folder {
            reversed.push(Choice::new(Pattern::Regex(PathRegex::past_segment(path)), location));
        }
        reversed.push(choice);
    }
    reversed.reverse();
    reversed
}

/// Tries each path that a location names: bare, with a final slash, and with a segment after it. Where
/// the route is more open than nginx's pick, it makes way for that pick or is closed.
fn close_respellings<'l>(
    root: &'l Location<'l>,
    choices: &mut Vec<Choice<'l>>,
    actions: &[Action],
    notes: &Notes,
) {
    let named = root.all().into_iter().flat_map(|location| match &location.matcher {
        Matcher::Exact(path) | Matcher::Prefix { path, .. } => vec![path.clone()],
        Matcher::Regex { rewritten, .. } => rewritten.beginnings().collect(),
    });
    let compile = |choice: &Choice<'_>| match &choice.pattern {
        Pattern::Regex(regex) => RegexBuilder::new(&regex.to_string()).case_insensitive(true).build().ok(),
        _ => None,
    };
    let regexes: Vec<_> = choices.iter().map(compile).collect();
    let route_for = |choices: &[Choice<'_>], path: &str| {
        let path = matched(path);
        let rank = |at: usize| match &choices[at].pattern {
            Pattern::Exact(own) => (matched(own) == path).then_some((0, Reverse(0))),
            Pattern::Regex(_) => regexes[at].as_ref()?.is_match(&path).then_some((1, Reverse(0))),
            Pattern::Prefix(own) => {
                let own = matched(own);
                let rest = path.strip_prefix(own.trim_end_matches('/'))?;
                (rest.is_empty() || rest.starts_with('/')).then_some((2, Reverse(own.len())))
            }
        };
        (0..choices.len()).filter_map(|at| Some((rank(at)?, at))).min().map(|(_, at)| at)
    };

    let mut exact = Vec::new();
    for path in named.filter(|path| path.starts_with('/') && !path.ends_with("/.") && !path.ends_with("/.."))
    {
        let bare = path.trim_end_matches('/');
        let (with_slash, below) = (format!("{bare}/"), format!("{bare}/-"));
        for (probe, twin) in [(bare, Some(&*with_slash)), (&with_slash, Some(bare)), (&below, None)] {
            let Some(at) = route_for(choices, probe).filter(|_| !probe.is_empty()) else { continue };
            let (taken, picked) = (choices[at].location, root.select(probe));
            let covers = |a: &Location<'_>, b: &Location<'_>| actions[a.id].covers(&actions[b.id]);
            // `= /login` may take `/login/` from `/`, or a client could respell its way past a limit.
            let is_carved_out = twin.is_some_and(|twin| {
                root.select(twin).id == taken.id
                    && picked.matches(twin)
                    && picked.path().is_none_or(|own| matched(own) != matched(probe))
            });
            if choices[at].is_closed
                || is_carved_out
                || (covers(taken, picked) && probe != "/")
                || taken.id == picked.id
            {
                continue;
            }
            let can_make_way = (covers(picked, taken) || probe == "/") && !actions[picked.id].strips_prefix;
            if twin.is_none() || !can_make_way {
                let line = picked.directive.line;
                let why = format!(
                    "but for letter case or a final slash, it shares paths with the block on line {line}"
                );
                notes.closes(taken.directive, why);
            }
            match twin {
                Some(_) => exact.push(Choice {
                    pattern: Pattern::Exact(probe.into()),
                    location: picked,
                    is_closed: !can_make_way,
                }),
                None => choices[at].is_closed = true,
            }
        }
    }
    // Of several for one path the first is kept, so a refusal goes first.
    exact.sort_by_key(|choice| !choice.is_closed && actions[choice.location.id].forwards());
    choices.splice(..0, exact);
}

/// The form in which routes compare a path that nginx has decoded.
fn matched(path: &str) -> String {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    format!("/{}", segments.join("/")).to_ascii_lowercase()
}
