//! The `path_regex` routes of one host.

use super::candidate::{Candidate, Wanted};
use crate::pattern::{Pattern, PatternError, PatternSet, Subject, TooManyPatterns};

#[derive(Default)]
pub struct Patterns {
    /// In order of rank.
    candidates: Vec<Candidate>,
    /// Their patterns, which wait here until all are known.
    added: Vec<Pattern>,
    set: PatternSet,
}

impl Patterns {
    pub fn add(&mut self, pattern: Pattern, candidate: Candidate) {
        self.added.push(pattern);
        self.candidates.push(candidate);
    }

    pub fn compile(&mut self) -> Result<(), PatternError> {
        self.set = PatternSet::new(std::mem::take(&mut self.added))?;
        Ok(())
    }

    /// The route of the lowest rank that fits.
    pub fn find(&self, wanted: Wanted, path: &[u8]) -> Result<Option<&Candidate>, TooManyPatterns> {
        if self.candidates.is_empty() {
            return Ok(None);
        }
        let subject = Subject::new(path);
        let mut matching = self.set.matching(&subject)?.map(|position| &self.candidates[position]);
        Ok(matching.find(|candidate| candidate.fit(wanted).is_some()))
    }
}
