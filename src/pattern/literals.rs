//! The fixed text that a pattern cannot match without. It is ASCII, in lower case.

use regex_syntax::ast::{AssertionKind, Ast, RepetitionKind, RepetitionRange};

/// Literals of which every match contains at least one. None is empty.
pub type AnyOf = Vec<String>;

/// What the text must begin with, which may be nothing.
pub fn beginning(ast: &Ast) -> String {
    let Ast::Concat(concat) = ast else { return String::new() };
    let mut pieces = concat.asts.iter().filter(|piece| !matches!(piece, Ast::Flags(_)));
    match pieces.next() {
        Some(Ast::Assertion(it))
            if matches!(it.kind, AssertionKind::StartLine | AssertionKind::StartText) =>
        {
            pieces.map_while(letter).collect()
        }
        _ => String::new(),
    }
}

/// Every match meets all of these.
pub fn required(ast: &Ast) -> Vec<AnyOf> {
    match ast {
        Ast::Literal(_) => Vec::from_iter(letter(ast).map(|c| vec![c.into()])),
        Ast::Group(group) => required(&group.ast),
        Ast::Repetition(repetition) if !is_optional(&repetition.op.kind) => required(&repetition.ast),
        Ast::Concat(concat) => {
            let runs = concat.asts.chunk_by(|a, b| letter(a).and(letter(b)).is_some());
            let of_run = |run: &[Ast]| match run {
                [piece] => required(piece),
                letters => vec![vec![letters.iter().filter_map(letter).collect()]],
            };
            runs.flat_map(of_run).collect()
        }
        Ast::Alternation(alternation) => {
            let longest = |branch| required(branch).into_iter().max_by_key(shortest);
            let of_branches: Option<Vec<_>> = alternation.asts.iter().map(longest).collect();
            Vec::from_iter(of_branches.map(|literals| literals.concat()))
        }
        _ => Vec::new(),
    }
}

pub fn shortest(literals: &AnyOf) -> usize {
    literals.iter().map(String::len).min().unwrap_or_default()
}

fn letter(ast: &Ast) -> Option<char> {
    match ast {
        Ast::Literal(literal) if literal.c.is_ascii() => Some(literal.c.to_ascii_lowercase()),
        _ => None,
    }
}

fn is_optional(kind: &RepetitionKind) -> bool {
    use RepetitionRange::{AtLeast, Bounded, Exactly};
    matches!(
        kind,
        RepetitionKind::ZeroOrOne
            | RepetitionKind::ZeroOrMore
            | RepetitionKind::Range(Exactly(0) | AtLeast(0) | Bounded(0, _))
    )
}
