//! Says which of some patterns match, but not where.
//!
//! That needs only a forward lazy DFA, which takes a fraction of the time and memory of a whole
//! `Regex`. It reads the text once and builds at most one state for each byte.

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::pool::Pool;
use regex_automata::{Input, MatchKind, PatternSet};
use regex_syntax::hir::Hir;

use super::error::PatternError;

/// A thread's cache of DFA states may take this much for each pattern, and at least `MIN_CACHE_BYTES`.
const CACHE_BYTES: usize = 16 << 10;
const MIN_CACHE_BYTES: usize = 256 << 10;

pub struct Automaton {
    dfa: DFA,
    /// Takes over where the DFA cannot tell: at a `\b` in text that is not ASCII.
    fallback: PikeVM,
    caches: Pool<Option<Box<Cache>>>,
}

impl Automaton {
    pub fn new(hirs: &[Hir], max_bytes: Option<usize>) -> Result<Self, PatternError> {
        let nfa = NFA::config().which_captures(WhichCaptures::None).nfa_size_limit(max_bytes);
        let nfa = thompson::Compiler::new().configure(nfa).build_many_from_hir(hirs)?;
        let dfa = DFA::config()
            .match_kind(MatchKind::All)
            .unicode_word_boundary(true)
            .cache_capacity(MIN_CACHE_BYTES.max(CACHE_BYTES * hirs.len()))
            .skip_cache_capacity_check(true);
        let fallback = PikeVM::config().match_kind(MatchKind::All);
        Ok(Self {
            dfa: DFA::builder().configure(dfa).build_from_nfa(nfa.clone()).map_err(PatternError::new)?,
            fallback: PikeVM::builder().configure(fallback).build_from_nfa(nfa)?,
            caches: Pool::new(|| None),
        })
    }

    pub fn is_match(&self, text: &str) -> bool {
        let input = Input::new(text).earliest(true);
        match self.with_cache(|cache| self.dfa.try_search_fwd(cache, &input)) {
            Ok(end) => end.is_some(),
            Err(_) => self.fallback.is_match(&mut self.fallback.create_cache(), input),
        }
    }

    pub fn matching(&self, text: &str) -> PatternSet {
        let (input, mut matched) = (Input::new(text), PatternSet::new(self.dfa.pattern_len()));
        if self
            .with_cache(|cache| self.dfa.try_which_overlapping_matches(cache, &input, &mut matched))
            .is_err()
        {
            self.fallback.which_overlapping_matches(&mut self.fallback.create_cache(), &input, &mut matched);
        }
        matched
    }

    fn with_cache<T>(&self, search: impl FnOnce(&mut Cache) -> T) -> T {
        search(self.caches.get().get_or_insert_with(|| self.dfa.create_cache().into()))
    }
}
