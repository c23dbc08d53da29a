//! The lines in which `explain` says which conditions held.

use crate::admission::{Attributes, Rejection};
use crate::config::Guard;

/// The keys under which a guard's two conditions are written.
pub const WHEN: [&str; 2] = ["when", "unless"];
pub const ACCESS: [&str; 2] = ["allow", "deny"];

/// A line for each condition, and beneath it one for each of its tests.
pub fn lines(request: &Attributes, guard: &Guard, keys: [&str; 2]) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, condition) in keys.into_iter().zip([&guard.when, &guard.unless]) {
        let Some(condition) = condition else { continue };
        lines.push(format!("`{key}` {}", in_words(request.meets(condition), ["does not hold", "holds"])));
        for (at, tests) in condition.alternatives.iter().enumerate() {
            lines.extend((at > 0).then(|| "  or else".into()));
            lines.extend(
                tests
                    .iter()
                    .map(|test| format!("  {test}: {}", in_words(request.satisfies(test), ["no", "yes"]))),
            );
        }
    }
    lines
}

fn in_words(answer: Result<bool, Rejection>, [no, yes]: [&str; 2]) -> String {
    answer.map_or_else(|why| format!("has no answer, as {why}"), |holds| if holds { yes } else { no }.into())
}
