//! One regular expression, checked when it is made and compiled when it is first tried.

use std::fmt::{self, Debug, Display, Formatter};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use regex_automata::meta::Regex;
use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, RepetitionKind, RepetitionRange};
use regex_syntax::hir::Hir;

use super::automaton::Automaton;
use super::error::PatternError;
use super::literals::{self, AnyOf};
use super::narrowing::narrowed;
use super::subject::Subject;
use super::survey::Survey;

const CHECKED: &str = "a pattern that could fail to compile was compiled when it was made";
const MAX_KIB: usize = 1024;
/// The most that a class compiles to, with and without Unicode's tables.
const CLASS_KIB: usize = 64;
const NARROWED_CLASS_KIB: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Case {
    Ignored,
    Sensitive,
}

/// A regular expression in the syntax of the `regex` crate. Clones share the compiled form.
#[derive(Clone)]
pub struct Pattern(Arc<Parsed>);

struct Parsed {
    source: String,
    case: Case,
    /// What is compiled in place of `source`, if that can be narrowed.
    narrowed: Option<String>,
    beginning: String,
    required: Vec<AnyOf>,
    groups: Vec<Option<String>>,
    compiled: OnceLock<Box<Automaton>>,
    /// The larger form that also finds groups.
    capturing: OnceLock<Regex>,
}

impl Pattern {
    pub fn new(source: &str, case: Case) -> Result<Self, PatternError> {
        let ast = Parser::new().parse(source).map_err(|why| PatternError::new(why.kind()))?;
        let survey = Survey::of(&ast);
        let pattern = Self(Arc::new(Parsed {
            source: source.into(),
            case,
            narrowed: survey.can_narrow().then(|| narrowed(source, &survey.classes)),
            beginning: if survey.is_unusual { String::new() } else { literals::beginning(&ast) },
            required: literals::required(&ast),
            groups: survey.groups,
            compiled: OnceLock::new(),
            capturing: OnceLock::new(),
        }));
        let class_kib = if pattern.is_narrowed() { NARROWED_CLASS_KIB } else { CLASS_KIB };
        if survey.is_unusual || most_kib(&ast, class_kib) > MAX_KIB {
            let compiled = pattern.compile(Some(MAX_KIB << 10))?;
            pattern.0.compiled.get_or_init(|| compiled);
        }
        Ok(pattern)
    }

    pub fn as_str(&self) -> &str {
        &self.0.source
    }

    pub fn is_match(&self, subject: &Subject) -> bool {
        self.compiled().is_match(subject.text(self.is_narrowed()))
    }

    /// The index of the group with this name or number. Group 0 is the whole match.
    pub fn group(&self, name: &str) -> Option<usize> {
        let named = self.0.groups.iter().position(|known| known.as_deref() == Some(name));
        named.map(|at| at + 1).or(name.parse().ok().filter(|&index| index <= self.0.groups.len()))
    }

    /// Where each group of the first match lies in the subject's bytes. One that took no part is empty.
    pub fn captures(&self, subject: &Subject) -> Option<Vec<Range<usize>>> {
        let regex = self.0.capturing.get_or_init(|| {
            // Both help only to find a match, and the caller has found this one already.
            let config = Regex::config().auto_prefilter(false).hybrid(false).nfa_size_limit(None);
            Regex::builder().configure(config).build_from_hir(&self.hir().expect(CHECKED)).expect(CHECKED)
        });
        let mut captures = regex.create_captures();
        regex.captures(subject.text(self.is_narrowed()), &mut captures);
        captures.is_match().then(|| captures.iter().map(|span| span.map_or(0..0, Range::from)).collect())
    }

    pub(super) fn is_narrowed(&self) -> bool {
        self.0.narrowed.is_some()
    }

    pub(super) fn beginning(&self) -> &str {
        &self.0.beginning
    }

    pub(super) fn required(&self) -> &[AnyOf] {
        &self.0.required
    }

    pub(super) fn hir(&self) -> Result<Hir, PatternError> {
        let mut parser = regex_syntax::ParserBuilder::new();
        // The source's depth has been checked, and narrowing adds to it.
        parser.nest_limit(u32::MAX).case_insensitive(self.0.case == Case::Ignored);
        parser.build().parse(self.0.narrowed.as_ref().unwrap_or(&self.0.source)).map_err(|why| match why {
            regex_syntax::Error::Translate(why) => PatternError::new(why.kind()),
            why => PatternError::new(why),
        })
    }

    #[cfg(test)]
    pub(super) fn is_compiled(&self) -> bool {
        self.0.compiled.get().is_some()
    }

    fn compiled(&self) -> &Automaton {
        self.0.compiled.get_or_init(|| self.compile(None).expect(CHECKED))
    }

    fn compile(&self, max_bytes: Option<usize>) -> Result<Box<Automaton>, PatternError> {
        Automaton::new(&[self.hir()?], max_bytes).map(Box::new)
    }
}

/// A generous guess at the compiled size.
fn most_kib(ast: &Ast, class_kib: usize) -> usize {
    let sum = |asts: &[Ast]| asts.iter().map(|ast| most_kib(ast, class_kib)).fold(0, usize::saturating_add);
    match ast {
        Ast::Concat(concat) => sum(&concat.asts),
        Ast::Alternation(alternation) => sum(&alternation.asts),
        Ast::Group(group) => most_kib(&group.ast, class_kib),
        Ast::Repetition(repetition) => {
            use RepetitionRange::{AtLeast, Bounded, Exactly};
            let copies = match repetition.op.kind {
                RepetitionKind::Range(Exactly(count) | AtLeast(count) | Bounded(_, count)) => count.max(1),
                _ => 1,
            };
            most_kib(&repetition.ast, class_kib).saturating_mul(copies as usize)
        }
        Ast::ClassPerl(_) | Ast::ClassBracketed(_) => class_kib,
        _ => 1,
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Debug for Pattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pattern").field(&self.0.source).field(&self.0.case).finish()
    }
}
