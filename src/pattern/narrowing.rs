//! `\d` and `\w` with their Unicode meaning, but without their Unicode tables.
//!
//! A pattern that names only ASCII characters cannot tell one foreign digit from another, nor one
//! foreign letter from another. So each is replaced in the text by a representative of its kind,
//! and the classes need hold only those. A representative has the same length in UTF-8 as what it
//! replaces, so a group's offsets hold in the original text too.

use std::sync::LazyLock;

use regex::Regex;
use regex_syntax::ast::{ClassPerl, ClassPerlKind};

/// Of two, three and four bytes. None has another case.
const DIGITS: [char; 3] = ['\u{660}', '\u{966}', '\u{1D7CE}'];
const LETTERS: [char; 3] = ['\u{5D0}', '\u{4E00}', '\u{20000}'];
/// The long s and the Kelvin sign, which match ASCII letters when case is ignored.
pub const ASCII_VARIANTS: [(char, &str); 2] = [('\u{17F}', "s"), ('\u{212A}', "k")];

static DIGIT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\d").expect("the pattern is valid"));

/// What stands for `c` in the text that a narrowed pattern is tried on.
pub fn representative(c: char) -> char {
    let is_distinct = c.is_ascii() || ASCII_VARIANTS.iter().any(|&(variant, _)| variant == c);
    if is_distinct || !regex_syntax::is_word_character(c) {
        return c;
    }
    let kind = if DIGIT.is_match(c.encode_utf8(&mut [0; 4])) { DIGITS } else { LETTERS };
    kind[c.len_utf8() - 2]
}

/// `source` with small classes in place of `\d` and `\w`. `classes` are all of its own, in order.
pub fn narrowed(source: &str, classes: &[ClassPerl]) -> String {
    let (mut narrowed, mut copied) = (String::new(), 0);
    for class in classes.iter().filter(|class| class.kind != ClassPerlKind::Space) {
        narrowed += &source[copied..class.span.start.offset];
        narrowed += if class.negated { "[^0-9" } else { "[0-9" };
        narrowed.extend(DIGITS);
        if class.kind == ClassPerlKind::Word {
            narrowed += "A-Za-z_";
            narrowed.extend(LETTERS.into_iter().chain(ASCII_VARIANTS.map(|(variant, _)| variant)));
        }
        narrowed.push(']');
        copied = class.span.end.offset;
    }
    narrowed + &source[copied..]
}
