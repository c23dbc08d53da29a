//! Regular expressions that are cheap to have by the thousand.
//!
//! Compiling one takes far more time and memory than parsing it, most of all for the Unicode
//! tables behind `\d` and `\w`. So a [`Pattern`] is compiled when it is first tried, and without
//! those tables, and a [`PatternSet`] tries only the patterns whose fixed text is in the [`Subject`].

mod automaton;
mod error;
mod literals;
mod narrowing;
mod set;
mod single;
mod subject;
mod survey;
#[cfg(test)]
mod tests;

pub use error::PatternError;
pub use set::{PatternSet, TooManyPatterns};
pub use single::{Case, Pattern};
pub use subject::Subject;
