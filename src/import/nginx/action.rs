//! What a route does with a request.

use serde_yaml::Value;

use super::condition::PATH;
use super::pattern::Pattern;
use super::request::Target;
use super::text::Piece;
use super::zones::Charge;
use crate::import::yaml;

pub type Keys = Vec<(&'static str, Value)>;

#[derive(Default, PartialEq)]
pub struct Action {
    /// The route's keys, with `upstream` or `respond` among them.
    pub keys: Keys,
    /// The pattern whose groups `rewrite` uses, which must be the route's own.
    pub groups_of: Option<Pattern>,
    pub charges: Vec<Charge>,
}

impl Action {
    pub fn status(code: u16) -> Self {
        Self { keys: vec![("respond", yaml::respond(code))], ..Self::default() }
    }

    /// What cannot be carried over keeps its route, or its requests would reach a broader one.
    pub fn closed() -> Self {
        Self::status(501)
    }

    /// The start of an action that sends `target` to an upstream.
    pub fn forwarding(target: &Target) -> Result<Self, String> {
        if *target == Target::as_sent() { Ok(Self::default()) } else { Self::rewriting(target) }
    }

    /// The start of an action that turns a request's path and query into `target`.
    pub fn rewriting(target: &Target) -> Result<Self, String> {
        let mut action = Self::default();
        let mark = if target.query.pieces().is_empty() { "" } else { "?" };
        let mut rewrite = String::new();
        for piece in target.path.clone().then(mark).then(target.query.clone()).pieces() {
            let (pattern, number) = match piece {
                Piece::Fixed(text) => {
                    rewrite += text;
                    continue;
                }
                Piece::Group(pattern, number) => (pattern.clone(), *number),
                Piece::Attribute(name) if name == PATH => (Pattern::rest_after(""), 1),
                Piece::Attribute(_) => {
                    return Err("a path can be built only from fixed text and groups".into());
                }
            };
            if number > 9 || *action.groups_of.get_or_insert_with(|| pattern.clone()) != pattern {
                return Err("a path can use the first nine groups of only one expression".into());
            }
            rewrite += &format!("${number}");
        }
        let rewrite = Value::from(rewrite + if target.keeps_query { "" } else { "?" });
        let pattern = action.groups_of.as_ref().map_or("^/", |pattern| &pattern.source);
        yaml::verify_route([("path_regex", pattern.into()), ("rewrite", rewrite.clone())])?;
        action.keys.push(("rewrite", rewrite));
        Ok(action)
    }

    pub fn with(mut self, key: &'static str, value: Value) -> Self {
        self.keys.push((key, value));
        self
    }

    /// The status that it answers with by itself.
    pub fn own_status(&self) -> Option<u64> {
        self.keys.iter().find(|(key, _)| *key == "respond")?.1["status"].as_u64()
    }
}
