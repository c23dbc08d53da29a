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
pub struct Route<'l> {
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
pub fn routes<'l>(root: &'l Location<'l>, actions: &[Action], notes: &Notes) -> Vec<Route<'l>> {
    let mut routes = Vec::new();
    for location in root.all() {
        if let Matcher::Exact(path) = &location.matcher {
            routes.push(Route::new(Pattern::Exact(path.clone()), location));
        }
    }
    in_nginx_order(root, &[], &mut routes);
    let mut routes = as_routes_match(routes, actions, notes);
    close_respellings(root, &mut routes, actions, notes);

    let mut taken = HashSet::new();
    routes.retain(|route| {
        taken.insert(match &route.pattern {
            Pattern::Exact(path) => ("exact", matched(path)),
            Pattern::Prefix(path) => ("prefix", matched(path)),
            Pattern::Regex(regex) => ("regex", regex.to_string()),
        })
    });
    for route in &mut routes {
        if matches!(route.pattern, Pattern::Regex(_)) && actions[route.location.id].strips_prefix {
            let why = "some of its paths need a `path_regex`, which cannot strip a prefix";
            notes.close(route.location.directive, why);
            route.is_closed = true;
        }
    }
    routes
}

impl<'l> Route<'l> {
    fn new(pattern: Pattern, location: &'l Location<'l>) -> Self {
        Self { pattern, location, is_closed: false }
    }
}

/// Lists what may take a path under `parent`, so that the first match is nginx's pick. `outer` are
/// the regular expressions further out that still apply.
fn in_nginx_order<'l>(parent: &'l Location<'l>, outer: &[&'l Location<'l>], list: &mut Vec<Route<'l>>) {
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
            list.extend(rewritten.under(prefix).map(|regex| Route::new(Pattern::Regex(regex), location)));
        }
    }
    late.into_iter().for_each(|(_, inner)| in_nginx_order(inner, &[], list));
    list.push(Route::new(Pattern::Prefix(prefix.into()), parent));
}

/// Restates a list whose first match wins for a router that knows only whole segments and tries
/// prefixes last.
fn as_routes_match<'l>(mut list: Vec<Route<'l>>, actions: &[Action], notes: &Notes) -> Vec<Route<'l>> {
    let mut earlier: Vec<String> = Vec::new();
    list.retain(|route| {
        let Pattern::Prefix(path) = &route.pattern else { return true };
        let is_reached = !earlier.iter().any(|start| path.starts_with(start));
        earlier.push(path.clone());
        is_reached
    });

    let mut reversed: Vec<Route<'l>> = Vec::new();
    for route in list.into_iter().rev() {
        let (Pattern::Prefix(path), location) = (&route.pattern, route.location) else {
            reversed.push(route);
            continue;
        };
        let folder = format!("{}/", path.trim_end_matches('/'));
        let overlaps = |later: &&Route<'_>| match &later.pattern {
            Pattern::Regex(regex) => regex.under(&folder).is_some(),
            _ => false,
        };
        let mut overlapping = reversed.iter().filter(overlaps).peekable();
        let mut needs_regex = overlapping.peek().is_some();
        // Only a prefix can be stripped, and it does no harm to lose a few paths to a refusal.
        if needs_regex
            && actions[location.id].strips_prefix
            && overlapping.all(|later| !actions[later.location.id].forwards())
        {
            notes.add(location.directive, "a regular expression that refuses now wins over this prefix");
            needs_regex = false;
        }
        if needs_regex || folder.ends_with("/./") || folder.ends_with("/../") {
            reversed.push(Route::new(Pattern::Regex(PathRegex::prefix(path)), location));
            continue;
        }
        if *path != folder {
            reversed.push(Route::new(Pattern::Regex(PathRegex::past_segment(path)), location));
        }
        reversed.push(route);
    }
    reversed.reverse();
    reversed
}

/// Tries each path that a location names: bare, with a final slash, and with a segment after it. Where
/// the route is more open than nginx's pick, it makes way for that pick or is closed.
fn close_respellings<'l>(
    root: &'l Location<'l>,
    routes: &mut Vec<Route<'l>>,
    actions: &[Action],
    notes: &Notes,
) {
    let named = root.all().into_iter().flat_map(|location| match &location.matcher {
        Matcher::Exact(path) | Matcher::Prefix { path, .. } => vec![path.clone()],
        Matcher::Regex { rewritten, .. } => rewritten.beginnings().collect(),
    });
    let compile = |route: &Route<'_>| match &route.pattern {
        Pattern::Regex(regex) => RegexBuilder::new(&regex.to_string()).case_insensitive(true).build().ok(),
        _ => None,
    };
    let regexes: Vec<_> = routes.iter().map(compile).collect();
    let route_for = |routes: &[Route<'_>], path: &str| {
        let path = matched(path);
        let rank = |at: usize| match &routes[at].pattern {
            Pattern::Exact(own) => (matched(own) == path).then_some((0, Reverse(0))),
            Pattern::Regex(_) => regexes[at].as_ref()?.is_match(&path).then_some((1, Reverse(0))),
            Pattern::Prefix(own) => {
                let own = matched(own);
                let rest = path.strip_prefix(own.trim_end_matches('/'))?;
                (rest.is_empty() || rest.starts_with('/')).then_some((2, Reverse(own.len())))
            }
        };
        (0..routes.len()).filter_map(|at| Some((rank(at)?, at))).min().map(|(_, at)| at)
    };

    let mut exact = Vec::new();
    for path in named.filter(|path| path.starts_with('/') && !path.ends_with("/.") && !path.ends_with("/.."))
    {
        let bare = path.trim_end_matches('/');
        let (with_slash, below) = (format!("{bare}/"), format!("{bare}/-"));
        for (sample, respelled) in [(bare, Some(&*with_slash)), (&with_slash, Some(bare)), (&below, None)] {
            let Some(at) = route_for(routes, sample).filter(|_| !sample.is_empty()) else { continue };
            let (taken, picked) = (routes[at].location, root.select(sample));
            let covers = |a: &Location<'_>, b: &Location<'_>| actions[a.id].covers(&actions[b.id]);
            // `= /login` may take `/login/` from `/`, or a client could respell its way past a limit.
            let is_special_case = respelled.is_some_and(|respelled| {
                root.select(respelled).id == taken.id
                    && picked.matches(respelled)
                    && picked.path().is_none_or(|own| matched(own) != matched(sample))
            });
            if routes[at].is_closed
                || is_special_case
                || (covers(taken, picked) && sample != "/")
                || taken.id == picked.id
            {
                continue;
            }
            let pick_is_safe = (covers(picked, taken) || sample == "/") && !actions[picked.id].strips_prefix;
            if respelled.is_none() || !pick_is_safe {
                let line = picked.directive.line;
                let why = format!(
                    "but for letter case or a final slash, it shares paths with the block on line {line}"
                );
                notes.close(taken.directive, why);
            }
            match respelled {
                Some(_) => exact.push(Route {
                    pattern: Pattern::Exact(sample.into()),
                    location: picked,
                    is_closed: !pick_is_safe,
                }),
                None => routes[at].is_closed = true,
            }
        }
    }
    // Of several for one path the first is kept, so a refusal goes first.
    exact.sort_by_key(|route| !route.is_closed && actions[route.location.id].forwards());
    routes.splice(..0, exact);
}

/// The form in which routes compare a path that nginx has decoded.
fn matched(path: &str) -> String {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    format!("/{}", segments.join("/")).to_ascii_lowercase()
}
