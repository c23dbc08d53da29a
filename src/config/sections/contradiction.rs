//! Conditions that can never hold.
//!
//! A limit behind such a condition protects nothing, and gives no sign of it. Only what is certain
//! is reported: two patterns, for one, are never compared unless they are the same text.

use super::pattern::in_lower_case;
use crate::config::model::{Attribute, Expected, Guard, PathPattern, Route, Segment, Test, ValueSet};

/// The attribute for which no value would pass all of `tests`.
pub fn never_holds(tests: &[Test]) -> Option<&Attribute> {
    let is_hopeless = |test: &&Test| {
        let needs_absence = matches!(test.expected, Expected::Present(false));
        (needs_absence && !test.attribute.may_be_missing()) || tests.iter().any(|other| excludes(test, other))
    };
    tests.iter().find(is_hopeless).map(|test| &test.attribute)
}

/// Whether `unless` holds wherever `when` does.
pub fn never_passes(guard: &Guard) -> bool {
    let Some(unless) = &guard.unless else { return false };
    let follows = |known: &[Test], test: &Test| {
        let is_certain = matches!(test.expected, Expected::Present(true)) && !test.attribute.may_be_missing();
        is_certain || known.iter().any(|known| implies(known, test))
    };
    let is_covered = |known: &[Test]| {
        unless.alternatives.iter().any(|tests| tests.iter().all(|test| follows(known, test)))
    };
    guard
        .when
        .as_ref()
        .map_or_else(|| is_covered(&[]), |when| when.alternatives.iter().all(|it| is_covered(it)))
}

/// Whether no request on `route` can meet the guard's `when`.
pub fn never_on_route(guard: &Guard, route: &Route) -> bool {
    if guard.when.is_none() {
        return false;
    }
    let one_of = |attribute, values: Vec<&str>| {
        let set = ValueSet(values.iter().map(|value| value.as_bytes().into()).collect());
        (!values.is_empty()).then(|| Test { attribute, expected: Expected::OneOf(set.into()) })
    };
    let methods = route.territories().filter_map(|territory| Some(territory.method?.as_str()));
    let name = Some(route.name.as_str()).filter(|name| !name.is_empty());
    let mut known = Vec::from_iter(one_of(Attribute::Method, methods.collect()));
    known.extend(one_of(Attribute::Route, name.into_iter().collect()));
    if let PathPattern::Prefix(segments) | PathPattern::Exact(segments) = &route.path {
        known.push(Test {
            attribute: Attribute::Path,
            expected: Expected::Under(vec![in_lower_case(segments.clone())]),
        });
    }
    rules_out(&known, guard)
}

/// Whether no request for which all of `known` hold can meet the guard's `when`.
fn rules_out(known: &[Test], guard: &Guard) -> bool {
    let is_excluded = |tests: &Vec<Test>| tests.iter().any(|test| known.iter().any(|it| excludes(it, test)));
    guard.when.as_ref().is_some_and(|when| when.alternatives.iter().all(is_excluded))
}

/// Whether no request can pass both guards.
pub fn are_exclusive(first: &Guard, second: &Guard) -> bool {
    let shuts_out = |guard: &Guard, other: &Guard| {
        guard.when.as_ref().is_some_and(|when| when.alternatives.iter().all(|known| rules_out(known, other)))
            || never_passes(&Guard { when: guard.when.clone(), unless: other.unless.clone() })
    };
    shuts_out(first, second) || shuts_out(second, first)
}

fn excludes(first: &Test, second: &Test) -> bool {
    use Expected::*;
    first.attribute == second.attribute
        && match (&first.expected, &second.expected) {
            (Present(a), Present(b)) => a != b,
            (Present(false), _) | (_, Present(false)) => true,
            (OneOf(a), OneOf(b)) => a.0.is_disjoint(&b.0),
            (Under(a), Under(b)) => !a.iter().any(|a| b.iter().any(|b| overlap(a, b))),
            _ => false,
        }
}

fn implies(known: &Test, test: &Test) -> bool {
    use Expected::*;
    known.attribute == test.attribute
        && match (&known.expected, &test.expected) {
            (Present(a), Present(b)) => a == b,
            (_, Present(present)) => *present,
            (OneOf(a), OneOf(b)) => a.0.is_subset(&b.0),
            (InNetworks(a), InNetworks(b)) => a.all().iter().all(|&network| b.covers(network)),
            (Under(a), Under(b)) => a.iter().all(|a| b.iter().any(|b| a.starts_with(b))),
            (Matches(a), Matches(b)) => a.as_str() == b.as_str(),
            _ => false,
        }
}

/// Whether some path is under both prefixes.
fn overlap(first: &[Segment], second: &[Segment]) -> bool {
    first.iter().zip(second).all(|(a, b)| a == b || *a == Segment::Any || *b == Segment::Any)
}
