//! Why a regular expression cannot be used.

use regex_automata::nfa::thompson;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PatternError(String);

impl PatternError {
    pub(super) fn new(why: impl ToString) -> Self {
        Self(why.to_string())
    }
}

impl From<thompson::BuildError> for PatternError {
    fn from(why: thompson::BuildError) -> Self {
        match why.size_limit() {
            Some(bytes) => Self(format!("compiled, it exceeds the size limit of {} MiB", bytes >> 20)),
            None => Self::new(why),
        }
    }
}
