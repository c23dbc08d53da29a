//! Whether a condition holds for a request.
//!
//! There is a third answer besides yes and no. An attribute may be ambiguous, or not read yet, and
//! to guess would let a client slip past a limit. That answer is an error, and it is given only
//! where the attribute matters: "GET, and the body's `x` is 1" is plainly false for a POST.

use super::attributes::Attributes;
use super::rejection::Rejection;
use crate::canonical::path;
use crate::config::{Attribute, Condition, Expected, Guard, Segment, Test};
use crate::pattern::Subject;

impl Attributes<'_> {
    #[inline]
    pub fn passes(&self, guard: &Guard) -> Result<bool, Rejection> {
        if guard.is_empty() { Ok(true) } else { self.passes_conditions(guard) }
    }

    #[inline(never)]
    fn passes_conditions(&self, guard: &Guard) -> Result<bool, Rejection> {
        let when = guard.when.iter().map(|when| self.meets(when));
        let unless = guard.unless.iter().map(|unless| self.meets(unless).map(|holds| !holds));
        decided_by(false, when.chain(unless))
    }

    pub fn meets(&self, condition: &Condition) -> Result<bool, Rejection> {
        let all = |tests: &Vec<Test>| decided_by(false, tests.iter().map(|test| self.satisfies(test)));
        decided_by(true, condition.alternatives.iter().map(all))
    }

    pub fn satisfies(&self, Test { attribute, expected }: &Test) -> Result<bool, Rejection> {
        let fits: &dyn Fn(&[u8]) -> bool = match expected {
            Expected::InNetworks(networks) => return Ok(networks.contains(self.head.address)),
            Expected::Present(wanted) => return Ok(self.has(attribute)? == *wanted),
            Expected::OneOf(values) => &|value| values.0.contains(value),
            Expected::Under(prefixes) => &|path| prefixes.iter().any(|prefix| is_under(path, prefix)),
            Expected::Matches(regex) => &|value| regex.is_match(&Subject::new(value)),
        };
        let values = self.read(attribute)?;
        match values.iter().filter(|value| fits(value)).count() {
            0 => Ok(false),
            _ if matches!(attribute, Attribute::Claim(_)) => Ok(true),
            fitting if fitting == values.len() => Ok(true),
            // A repeated cookie, of which the upstream may read either value.
            _ => Err(Rejection::AmbiguousKey(attribute.clone())),
        }
    }

    fn has(&self, attribute: &Attribute) -> Result<bool, Rejection> {
        match (self.read(attribute), attribute) {
            // Neither of a field's two values is empty, and a list in JSON is no mistake.
            (Err(Rejection::AmbiguousKey(_)), Attribute::Body(_)) => Ok(true),
            (values, _) => Ok(!values?.is_empty()),
        }
    }
}

/// `decisive` if one answer is. Otherwise the first error, or else the opposite of `decisive`.
fn decided_by(
    decisive: bool,
    answers: impl Iterator<Item = Result<bool, Rejection>>,
) -> Result<bool, Rejection> {
    let mut so_far = Ok(!decisive);
    for answer in answers {
        match answer {
            Ok(holds) if holds == decisive => return answer,
            Err(_) if so_far.is_ok() => so_far = answer,
            _ => {}
        }
    }
    so_far
}

fn is_under(matched: &[u8], prefix: &[Segment]) -> bool {
    let mut segments = path::segments(matched);
    prefix.iter().all(|wanted| match (wanted, segments.next()) {
        (Segment::Literal(name), Some(segment)) => name == segment,
        (_, segment) => segment.is_some(),
    })
}
