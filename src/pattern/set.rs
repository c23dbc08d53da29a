//! Which of many patterns match, at a cost that does not grow with their number.
//!
//! One automaton for them all would be slow to build, and a hostile text could make it build a
//! huge new state for each byte. So a pattern is filed under the text that it begins with or, if many
//! begin so, under the rarest fixed text that it contains. Only those that neither tells apart share
//! an automaton. Each try is linear in the text, and the number of tries is bounded.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::automaton::Automaton;
use super::error::PatternError;
use super::literals::{AnyOf, shortest};
use super::single::Pattern;
use super::subject::Subject;

/// Up to this many patterns are quicker to try one by one.
const FEW: usize = 4;
/// A text with more of the filed literals was made up to have each of their patterns tried.
const MAX_LITERALS_IN_TEXT: usize = 100;
/// Up to this many bytes of literals get the quickest kind of finder, which is also the largest.
const MAX_DFA_LITERAL_BYTES: usize = 16 << 10;
/// Room for thousands of patterns that are tried together.
const MAX_AUTOMATON_BYTES: usize = 256 << 20;

#[derive(Debug, PartialEq)]
pub struct TooManyPatterns;

#[derive(Default)]
pub struct PatternSet {
    patterns: Vec<Pattern>,
    by_beginning: HashMap<Box<[u8]>, Vec<usize>>,
    /// Of those beginnings, in ascending order.
    lengths: Vec<usize>,
    /// Finds literals, each of which has the bucket of the same index.
    by_literal: Option<(AhoCorasick, Vec<Bucket>)>,
    without_literal: Bucket,
}

/// The positions of patterns that are all worth trying if one is.
#[derive(Default)]
struct Bucket {
    apart: Vec<usize>,
    together: Vec<Together>,
}

struct Together {
    automaton: Automaton,
    positions: Vec<usize>,
    is_narrowed: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    Matches,
    MayMatch,
}

type Findings = SmallVec<[(usize, Finding); 8]>;

impl PatternSet {
    /// Fails only if patterns that must be tried together are too large for that.
    pub fn new(patterns: Vec<Pattern>) -> Result<Self, PatternError> {
        let mut by_beginning = HashMap::<Box<[u8]>, Vec<_>>::default();
        for (position, pattern) in patterns.iter().enumerate() {
            by_beginning.entry(pattern.beginning().as_bytes().into()).or_default().push(position);
        }
        let crowded = by_beginning.extract_if(|_, members| members.len() > FEW).flat_map(|(_, it)| it);
        let mut filed = by_rarest_literal(&patterns, &Vec::from_iter(crowded));
        let without_literal = Bucket::new(&patterns, &filed.remove("").unwrap_or_default())?;
        let buckets = filed.values().map(|members| Bucket::new(&patterns, members));
        let by_literal = match filed.len() {
            0 => None,
            _ => Some((finder(&Vec::from_iter(filed.keys().copied()))?, buckets.collect::<Result<_, _>>()?)),
        };
        let lengths = Vec::from_iter(BTreeSet::from_iter(by_beginning.keys().map(|it| it.len())));
        Ok(Self { patterns, by_beginning, lengths, by_literal, without_literal })
    }

    /// The positions of the patterns that match, in ascending order. Stopping early saves work.
    pub fn matching(&self, subject: &Subject) -> Result<impl Iterator<Item = usize>, TooManyPatterns> {
        let mut findings = Findings::new();
        let beginnings = self.lengths.iter().map_while(|&length| subject.folded().get(..length));
        for &position in beginnings.filter_map(|beginning| self.by_beginning.get(beginning)).flatten() {
            findings.push((position, Finding::MayMatch));
        }
        if let Some((finder, buckets)) = &self.by_literal {
            let mut found = SmallVec::<[_; 8]>::new();
            for literal in finder.find_overlapping_iter(subject.folded()).map(|it| it.pattern()) {
                match found.binary_search(&literal) {
                    Ok(_) => {}
                    Err(_) if found.len() == MAX_LITERALS_IN_TEXT => return Err(TooManyPatterns),
                    Err(at) => found.insert(at, literal),
                }
            }
            found.into_iter().for_each(|literal| buckets[literal].search(subject, &mut findings));
        }
        self.without_literal.search(subject, &mut findings);
        findings.sort_unstable();
        findings.dedup_by_key(|(position, _)| *position);
        Ok(findings.into_iter().filter_map(|(position, finding)| {
            (finding == Finding::Matches || self.patterns[position].is_match(subject)).then_some(position)
        }))
    }
}

/// Files each of `members` under literals of which its matches hold one. With none, it goes under "".
fn by_rarest_literal<'a>(patterns: &'a [Pattern], members: &[usize]) -> HashMap<&'a str, Vec<usize>> {
    let mut uses = HashMap::<&String, usize>::default();
    for literal in members.iter().flat_map(|&position| patterns[position].required()).flatten() {
        *uses.entry(literal).or_default() += 1;
    }
    let commonness =
        |literals: &&AnyOf| (literals.iter().map(|literal| uses[literal]).max(), Reverse(shortest(literals)));
    let mut filed = HashMap::<_, Vec<_>>::default();
    for &position in members {
        let mut file = |literal| filed.entry(literal).or_default().push(position);
        match patterns[position].required().iter().min_by_key(commonness) {
            Some(rarest) => rarest.iter().map(String::as_str).for_each(file),
            None => file(""),
        }
    }
    filed
}

fn finder(literals: &[&str]) -> Result<AhoCorasick, PatternError> {
    let kind = match literals.iter().map(|literal| literal.len()).sum() {
        0..=MAX_DFA_LITERAL_BYTES => AhoCorasickKind::DFA,
        _ => AhoCorasickKind::ContiguousNFA,
    };
    AhoCorasick::builder().kind(Some(kind)).build(literals).map_err(PatternError::new)
}

impl Bucket {
    fn new(patterns: &[Pattern], members: &[usize]) -> Result<Self, PatternError> {
        let mut bucket = Self::default();
        // The two kinds are tried on different forms of the text.
        for is_narrowed in [true, false] {
            let of_kind = members.iter().copied().filter(|&it| patterns[it].is_narrowed() == is_narrowed);
            let positions = Vec::from_iter(of_kind);
            if positions.len() <= FEW {
                bucket.apart.extend(positions);
                continue;
            }
            let hirs: Vec<_> = positions.iter().map(|&it| patterns[it].hir()).collect::<Result<_, _>>()?;
            let automaton = Automaton::new(&hirs, Some(MAX_AUTOMATON_BYTES))?;
            bucket.together.push(Together { automaton, positions, is_narrowed });
        }
        Ok(bucket)
    }

    fn search(&self, subject: &Subject, findings: &mut Findings) {
        findings.extend(self.apart.iter().map(|&position| (position, Finding::MayMatch)));
        for Together { automaton, positions, is_narrowed } in &self.together {
            let matched = automaton.matching(subject.text(*is_narrowed));
            findings.extend(matched.iter().take(matched.len()).map(|at| (positions[at], Finding::Matches)));
        }
    }
}
