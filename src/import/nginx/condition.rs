//! What is known of a request on one of its ways through a server, which becomes a route's `when`.

use indexmap::IndexMap;
use ipnet::IpNet;
use serde_yaml::Value;

use super::pattern::Pattern;
use crate::import::yaml;

/// The attribute that is nginx's `$uri`.
pub const PATH: &str = "decoded_path";

#[derive(Clone, PartialEq)]
pub struct Test {
    pub attribute: String,
    pub expected: Expected,
}

#[derive(Clone, PartialEq)]
pub enum Expected {
    Present,
    OneOf(Vec<String>),
    Within(Vec<IpNet>),
    Matches(Pattern),
}

impl Test {
    pub fn new(attribute: &str, expected: Expected) -> Self {
        Self { attribute: attribute.into(), expected }
    }
}

impl Expected {
    /// What is left of a list where `other` holds too. `None` if that is no list.
    fn narrowed(&self, other: &Self) -> Option<Self> {
        let keep = |values: &[String], holds: &dyn Fn(&String) -> bool| {
            Some(Self::OneOf(values.iter().filter(|value| holds(value)).cloned().collect()))
        };
        match (self, other) {
            (Self::OneOf(values), Self::OneOf(others)) => keep(values, &|value| others.contains(value)),
            (Self::OneOf(values), Self::Matches(pattern)) => keep(values, &|value| pattern.matches(value)),
            (Self::Within(networks), Self::Within(others)) => {
                let inside = |these: &[IpNet], those: &[IpNet]| {
                    Vec::from_iter(
                        these.iter().copied().filter(|this| those.iter().any(|that| that.contains(this))),
                    )
                };
                let mut both = inside(networks, others);
                both.extend(inside(others, networks).into_iter().filter(|other| !networks.contains(other)));
                Some(Self::Within(both))
            }
            _ => None,
        }
    }

    fn is_empty(&self) -> bool {
        *self == Self::OneOf(Vec::new()) || *self == Self::Within(Vec::new())
    }

    /// Whether it holds wherever `known` does, or nowhere. `None` if that cannot be told.
    pub fn given(&self, known: &Self) -> Option<bool> {
        match (self, known) {
            (Self::Present, _) => Some(true),
            (Self::Matches(pattern), Self::Matches(known)) => pattern.given(known),
            _ if known.narrowed(self).or(self.narrowed(known))?.is_empty() => Some(false),
            _ => (known.narrowed(self)? == *known).then_some(true),
        }
    }

    fn to_yaml(&self) -> Value {
        match self {
            Self::Present => yaml::map([("present", true.into())]),
            Self::OneOf(values) => yaml::compact(values.clone()),
            Self::Within(networks) => yaml::compact(networks.iter().map(IpNet::to_string).collect()),
            Self::Matches(Pattern { source, .. }) => {
                let source = source.strip_prefix("(?i)").map_or(format!("(?-i){source}"), String::from);
                yaml::map([("matches", source.into())])
            }
        }
    }
}

/// Tests that all hold.
#[derive(Clone, Default, PartialEq)]
pub struct Condition(Vec<Test>);

impl Condition {
    pub fn decides(&self, test: &Test) -> Option<bool> {
        self.0
            .iter()
            .filter(|known| known.attribute == test.attribute)
            .find_map(|known| test.expected.given(&known.expected))
    }

    pub fn implies(&self, other: &Self) -> bool {
        other.0.iter().all(|test| self.decides(test) == Some(true))
    }

    /// Returns whether the condition can still hold.
    pub fn add(&mut self, mut test: Test) -> bool {
        if let Some(holds) = self.decides(&test) {
            return holds;
        }
        self.0.retain(|known| {
            if known.attribute != test.attribute {
                return true;
            }
            match known.expected.narrowed(&test.expected).or(test.expected.narrowed(&known.expected)) {
                Some(both) => test.expected = both,
                None => return known.expected.given(&test.expected) != Some(true),
            }
            false
        });
        let can_hold = !test.expected.is_empty();
        self.0.push(test);
        can_hold
    }

    /// A route's `path_regex`, which is `wanted` if that is given, and the `when` for all else.
    pub fn into_route(mut self, wanted: Option<&Pattern>) -> (Option<Pattern>, Value) {
        let pattern_of = |test: &Test| match &test.expected {
            Expected::Matches(pattern) if test.attribute == PATH => Some(pattern.clone()),
            _ => None,
        };
        let pattern = wanted.cloned().or_else(|| self.0.iter().find_map(pattern_of));
        if let Some(pattern) = &pattern {
            self.0.retain(|test| pattern_of(test).is_none_or(|other| other.given(pattern) != Some(true)));
        }
        let mut by_attribute: IndexMap<_, Vec<_>> = IndexMap::new();
        for test in self.0 {
            by_attribute.entry(test.attribute).or_default().push(test.expected.to_yaml());
        }
        let entry = |mut all: Vec<Value>| {
            if all.len() == 1 { all.remove(0) } else { yaml::map([("all", all.into())]) }
        };
        (pattern, yaml::map(by_attribute.into_iter().map(|(attribute, all)| (attribute, entry(all)))))
    }
}
