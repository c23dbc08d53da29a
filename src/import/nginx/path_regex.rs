//! A location's regular expression, rewritten to match what a route sees.
//!
//! Two things need more than copying. A route sees a path without its final slash, so `^/admin/`
//! would miss `/admin/`. And a nested location needs a prefix and an expression to hold at once,
//! which no one expression can say directly. Both are solved by taking the derivative: what is left
//! of an expression once it has matched one more character.

use std::fmt::{self, Display, Formatter};
use std::rc::Rc;

use indexmap::IndexSet;
use regex_syntax::ast::{self, AssertionKind, Ast, Flag, FlagsItemKind, RepetitionKind, RepetitionRange};
use regex_syntax::hir::{Class, HirKind};

/// It matches a path if one of its branches matches anywhere in it.
#[derive(Clone)]
pub struct PathRegex(Vec<Branch>);

type Branch = Vec<Node>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    Char(char),
    /// As it was written, and the ranges that it matches in either letter case.
    Class(Rc<str>, Rc<[(char, char)]>),
    Start,
    End,
    Either(Vec<Branch>),
    Repeat(Branch, u32, Option<u32>),
}

impl PathRegex {
    /// `None` if it uses more than characters, classes, groups, repetition, `^` and `$`, or looks for
    /// a `;` or a backslash, which routes never see.
    pub fn parse(source: &str) -> Option<Self> {
        let branch = branch(&ast::parse::Parser::new().parse(source).ok()?, source)?;
        Some(Self(match &branch[..] {
            [Node::Either(branches)] => branches.clone(),
            _ => vec![branch],
        }))
    }

    pub fn prefix(prefix: &str) -> Self {
        Self(vec![anchored(prefix).collect()])
    }

    /// The paths that go on from `prefix` without a slash: `/ab` for `/a`.
    pub fn past_segment(prefix: &str) -> Self {
        let not_a_slash = Node::Class("[^/]".into(), [('\0', '.'), ('0', char::MAX)].into());
        Self(vec![anchored(prefix).chain([not_a_slash]).collect()])
    }

    /// The fixed text that each anchored branch starts with.
    pub fn beginnings(&self) -> impl Iterator<Item = String> {
        let text = |node: &Node| if let Node::Char(c) = node { Some(*c) } else { None };
        let anchored = self.0.iter().filter_map(|branch| branch.strip_prefix(&[Node::Start]));
        anchored.map(move |rest| rest.iter().map_while(text).collect())
    }

    /// The paths that it matches among those that start with `prefix`, if there are any.
    pub fn under(&self, prefix: &str) -> Option<Self> {
        if prefix == "/" {
            return Some(self.clone());
        }
        let any = Node::Class(".".into(), [('\0', char::MAX)].into());
        let from_start = |branch: &Branch| match branch.first() {
            Some(Node::Start) => branch.clone(),
            _ => [&[Node::Repeat(vec![any.clone()], 0, None)], &branch[..]].concat(),
        };
        let mut left: IndexSet<Branch> = self.0.iter().map(from_start).collect();
        for (at, c) in prefix.char_indices() {
            if left.iter().any(|branch| can_skip(branch, at == 0)) {
                return Some(Self::prefix(prefix));
            }
            left = left.iter().flat_map(|branch| after(branch, c, at == 0)).collect();
        }
        let branches: Vec<_> = left.into_iter().map(|rest| anchored(prefix).chain(rest).collect()).collect();
        (!branches.is_empty()).then_some(Self(branches))
    }
}

fn anchored(text: &str) -> impl Iterator<Item = Node> {
    std::iter::once(Node::Start).chain(text.chars().map(Node::Char))
}

fn branch(ast: &Ast, source: &str) -> Option<Branch> {
    let only_case = |flags: &ast::Flags| {
        flags.items.iter().all(|item| item.kind == FlagsItemKind::Flag(Flag::CaseInsensitive))
    };
    let each = |asts: &[Ast]| asts.iter().map(|ast| branch(ast, source)).collect::<Option<Vec<_>>>();
    let node = match ast {
        Ast::Empty(_) => return Some(Vec::new()),
        Ast::Flags(set) => return only_case(&set.flags).then(Vec::new),
        Ast::Concat(concat) => return Some(each(&concat.asts)?.concat()),
        Ast::Group(group) => {
            return branch(&group.ast, source).filter(|_| group.flags().is_none_or(only_case));
        }
        Ast::Alternation(either) => Node::Either(each(&either.asts)?),
        Ast::Literal(literal) if matches!(literal.c, ';' | '\\') => return None,
        Ast::Literal(literal) => Node::Char(literal.c),
        Ast::Assertion(assertion) => match assertion.kind {
            AssertionKind::StartLine | AssertionKind::StartText => Node::Start,
            AssertionKind::EndLine | AssertionKind::EndText => Node::End,
            _ => return None,
        },
        Ast::Repetition(repetition) => {
            let (least, most) = match repetition.op.kind {
                RepetitionKind::ZeroOrOne => (0, Some(1)),
                RepetitionKind::ZeroOrMore => (0, None),
                RepetitionKind::OneOrMore => (1, None),
                RepetitionKind::Range(RepetitionRange::Exactly(count)) => (count, Some(count)),
                RepetitionKind::Range(RepetitionRange::AtLeast(least)) => (least, None),
                RepetitionKind::Range(RepetitionRange::Bounded(least, most)) => (least, Some(most)),
            };
            Node::Repeat(branch(&repetition.ast, source)?, least, most)
        }
        Ast::Dot(_) | Ast::ClassPerl(_) | Ast::ClassUnicode(_) | Ast::ClassBracketed(_) => {
            class(&source[ast.span().start.offset..ast.span().end.offset])?
        }
    };
    Some(vec![node])
}

fn class(written: &str) -> Option<Node> {
    let parsed = regex_syntax::ParserBuilder::new().case_insensitive(true).build().parse(written).ok()?;
    let class = match parsed.into_kind() {
        HirKind::Class(Class::Unicode(class)) => {
            Node::Class(written.into(), class.iter().map(|range| (range.start(), range.end())).collect())
        }
        HirKind::Literal(only) => Node::Char(str::from_utf8(&only.0).ok()?.chars().next()?),
        _ => return None,
    };
    let seeks_unseen = (class.takes(';') || class.takes('\\')) && !class.takes('a');
    (!seeks_unseen).then_some(class)
}

impl Node {
    fn takes(&self, c: char) -> bool {
        match self {
            Self::Char(own) => own.eq_ignore_ascii_case(&c),
            Self::Class(_, ranges) => ranges.iter().any(|(first, last)| (*first..=*last).contains(&c)),
            _ => false,
        }
    }
}

/// Whether `nodes` can match no text, where a character follows.
fn can_skip(nodes: &[Node], at_start: bool) -> bool {
    nodes.iter().all(|node| match node {
        Node::Char(_) | Node::Class(..) | Node::End => false,
        Node::Start => at_start,
        Node::Either(branches) => branches.iter().any(|branch| can_skip(branch, at_start)),
        Node::Repeat(branch, least, _) => *least == 0 || can_skip(branch, at_start),
    })
}

/// What is left to match after `c`, for each way in which `nodes` can take it.
fn after(nodes: &[Node], c: char, at_start: bool) -> Vec<Branch> {
    let mut ways = Vec::new();
    for (at, node) in nodes.iter().enumerate() {
        let mut rest = nodes[at + 1..].to_vec();
        let inside = match node {
            Node::Either(branches) => branches.iter().flat_map(|branch| after(branch, c, at_start)).collect(),
            Node::Repeat(branch, least, most) if *most != Some(0) => {
                if *most != Some(1) {
                    rest.insert(
                        0,
                        Node::Repeat(branch.clone(), least.saturating_sub(1), most.map(|n| n - 1)),
                    );
                }
                after(branch, c, at_start)
            }
            _ => Vec::from_iter(node.takes(c).then(Vec::new)),
        };
        ways.extend(inside.into_iter().map(|left| [left, rest.clone()].concat()));
        if !can_skip(&nodes[at..=at], at_start) {
            break;
        }
    }
    ways
}

fn reversed(nodes: &[Node]) -> Branch {
    let mirror = |node: &Node| match node {
        Node::Start => Node::End,
        Node::End => Node::Start,
        Node::Either(branches) => Node::Either(branches.iter().map(|branch| reversed(branch)).collect()),
        Node::Repeat(branch, least, most) => Node::Repeat(reversed(branch), *least, *most),
        _ => node.clone(),
    };
    nodes.iter().rev().map(mirror).collect()
}

/// The value of `path_regex`: it matches a path that nginx matched with or without a final slash.
impl Display for PathRegex {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut branches = IndexSet::new();
        for branch in &self.0 {
            let (body, end) = match branch.strip_suffix(&[Node::End]) {
                // nginx's `$` also matches before a final line break, which a route sees as U+FFFD.
                Some(body) => (body, r"\x{FFFD}?$"),
                None => (&branch[..], ""),
            };
            let before_slash = after(&reversed(branch), '/', true).into_iter().map(|left| reversed(&left));
            let before_slash: Vec<_> =
                before_slash.filter(|left| left != body && *left != [Node::Start]).collect();
            match &before_slash[..] {
                [left] if branch.strip_suffix(&[Node::Char('/')]) == Some(left) => {
                    branches.insert(format!("{}(/|$)", text(left)));
                }
                _ => {
                    branches.insert(text(body) + end);
                    branches.extend(before_slash.iter().map(|left| text(left) + "$"));
                }
            }
        }
        f.write_str(&Vec::from_iter(branches).join("|"))
    }
}

fn text(nodes: &[Node]) -> String {
    let node_text = |node: &Node| match node {
        Node::Char('-') => "-".into(),
        Node::Char('\n') => r"\x{FFFD}".into(),
        Node::Char(c) => regex::escape(&c.to_string()),
        Node::Class(written, _) => written.to_string(),
        Node::Start => "^".into(),
        Node::End => "$".into(),
        Node::Either(branches) => format!("({})", Vec::from_iter(branches.iter().map(|b| text(b))).join("|")),
        Node::Repeat(branch, least, most) => {
            let count = match (least, most) {
                (0, None) => "*".into(),
                (1, None) => "+".into(),
                (0, Some(1)) => "?".into(),
                (least, None) => format!("{{{least},}}"),
                (least, Some(most)) => format!("{{{least},{most}}}"),
            };
            match branch[..] {
                [Node::Char(_) | Node::Class(..) | Node::Either(_)] => text(branch) + &count,
                _ => format!("({}){count}", text(branch)),
            }
        }
    };
    nodes.iter().map(node_text).collect()
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    #[test]
    fn under_any_prefix_it_matches_what_the_original_does_with_or_without_a_final_slash() {
        let sources = [
            "^/a/",
            "^/(a|b)/$",
            "a/b",
            "/$",
            "^/a.+",
            "^/a/.*",
            r"\.b$",
            "^/[^/]+/b",
            "(^/a|b$)",
            "^/(a/?){2,3}$",
            "^/a[./]",
            "(a|/)b?$",
        ];
        let pieces = ["", "/a", "/b", "a", ".b"];
        let ends =
            pieces.iter().flat_map(|a| pieces.iter().flat_map(move |b| pieces.map(|c| format!("{a}{b}{c}"))));
        let paths: Vec<_> = ends.flat_map(|end| [format!("/a{end}"), format!("/b{end}")]).collect();
        for source in sources {
            let original = Regex::new(source).unwrap();
            for prefix in ["/", "/a", "/a/", "/a/b", "/b/a/"] {
                let rewritten = PathRegex::parse(source).unwrap().under(prefix);
                let rewritten = rewritten.map(|regex| Regex::new(&regex.to_string()).unwrap());
                for path in &paths {
                    let in_nginx = |path: &str| path.starts_with(prefix) && original.is_match(path);
                    assert_eq!(
                        rewritten.as_ref().is_some_and(|regex| regex.is_match(path)),
                        in_nginx(path) || in_nginx(&format!("{path}/")),
                        "{path} by {source} under {prefix}, written {rewritten:?}"
                    );
                }
            }
        }
    }
}
