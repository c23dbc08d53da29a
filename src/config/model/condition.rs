//! Conditions: questions about a request's attributes, in the form in which they are answered.

use std::fmt;
use std::sync::Arc;

use super::attribute::Attribute;
use super::networks::Networks;
use super::segment::Segment;
use crate::pattern::Pattern;

/// It holds if all the tests of one alternative do. No list in it is empty.
#[derive(Clone, Debug)]
pub struct Condition {
    pub alternatives: Vec<Vec<Test>>,
}

#[derive(Clone, Debug)]
pub struct Test {
    pub attribute: Attribute,
    pub expected: Expected,
}

#[derive(Clone, Debug)]
pub enum Expected {
    OneOf(Arc<ValueSet>),
    /// The client's address is in one of them.
    InNetworks(Arc<Networks>),
    /// The path is under one of these prefixes.
    Under(Vec<Vec<Segment>>),
    /// Case-insensitive.
    Matches(Pattern),
    Present(bool),
}

/// Values in their attribute's normal form. They may be secrets.
pub struct ValueSet(pub foldhash::HashSet<Box<[u8]>>);

/// `when` and `unless`, or `allow` and `deny`. A request passes if the first holds and the second
/// does not.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    pub when: Option<Condition>,
    pub unless: Option<Condition>,
}

impl Guard {
    /// Whether it lets every request pass.
    pub fn is_empty(&self) -> bool {
        self.when.is_none() && self.unless.is_none()
    }

    pub fn tests(&self) -> impl Iterator<Item = &Test> {
        self.when.iter().chain(&self.unless).flat_map(Condition::tests)
    }

    pub fn tests_body(&self) -> bool {
        self.tests().any(|test| test.attribute.is_in_body())
    }
}

impl Condition {
    pub fn tests(&self) -> impl Iterator<Item = &Test> {
        self.alternatives.iter().flatten()
    }
}

impl fmt::Debug for ValueSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ValueSet({} values)", self.0.len())
    }
}
