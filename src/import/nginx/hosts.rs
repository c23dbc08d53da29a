//! `server_name`: the hosts that a server answers for.

use std::cmp::Reverse;

use super::directive::Directive;
use super::notes::Notes;
use super::pattern::Pattern;
use super::scope::Scope;
use crate::import::yaml;

#[derive(Clone, PartialEq)]
pub enum Host {
    /// A name, or `*.` and a domain.
    Named(String),
    /// A name that ends in `.*`, or an expression.
    Matching(Pattern),
    /// Every host that no other server has.
    Any,
}

impl Host {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Named(name) => name,
            Self::Matching(pattern) => &pattern.source,
            Self::Any => "",
        }
    }

    pub fn is_wildcard(&self) -> bool {
        matches!(self, Self::Matching(_)) || self.as_str().starts_with('*')
    }

    /// The order in which nginx tries them: names, the longest that ends in `.*`, expressions, the default.
    pub fn rank(&self) -> (u8, Reverse<usize>) {
        match self {
            Self::Named(_) => (0, Reverse(0)),
            Self::Matching(pattern) if pattern.regex().is_none() => (1, Reverse(pattern.source.len())),
            Self::Matching(_) => (2, Reverse(0)),
            Self::Any => (3, Reverse(0)),
        }
    }
}

/// The hosts of a server, and its last `server_name` with a name that no route can match.
pub fn of_server<'a>(scope: &Scope<'a>, notes: &Notes) -> (Vec<Host>, Option<&'a Directive>) {
    let (mut hosts, mut lost) = (Vec::new(), None);
    for &directive in scope.own("server_name") {
        for name in directive.args.iter().filter(|name| !["_", ""].contains(&name.as_str())) {
            match notes.or_skip(directive, read(name)) {
                Some(more) => hosts.extend(more),
                None => lost = Some(directive),
            }
        }
    }
    (hosts, lost)
}

fn read(written: &str) -> Result<Vec<Host>, String> {
    if let Some(source) = written.strip_prefix('~') {
        return Ok(vec![Host::Matching(Pattern::pcre(source, true)?)]);
    }
    let name = written.trim_end_matches('.').to_lowercase();
    if let Some(start) = name.strip_suffix('*') {
        return Ok(vec![Host::Matching(Pattern::prefix(start))]);
    }
    let spellings =
        name.strip_prefix('.').map_or(vec![name.clone()], |domain| vec![domain.into(), format!("*{name}")]);
    spellings
        .into_iter()
        .map(|host| yaml::verify_route([("host", host.as_str().into())]).map(|()| Host::Named(host)))
        .collect()
}
