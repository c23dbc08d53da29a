//! Every shortcut must give the answer of the `regex` crate.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use regex::{Regex, RegexBuilder};

use super::narrowing::representative;
use super::{Case, Pattern, PatternSet, Subject, TooManyPatterns};

const PIECES: &[&str] = &[
    "/",
    "/",
    "/a",
    "/ks",
    "K",
    "b",
    "1",
    "é",
    "^",
    "$",
    r"\b",
    r"\d",
    r"\D",
    r"\w",
    r"\W",
    r"\s",
    ".",
    "[^/]",
    r"[\w-]",
    r"[^\d]",
    r"[\w--k]",
    "[a-zא]",
    r"\p{Greek}",
    "(?i)",
    "(?-i)",
    "(?-u:a)",
    "(?mR)",
    r"\u212A",
];
const TEXTS: &[&str] = &[
    "/", "/", "/a", "/ks", "/KS", "k", "b", "B", "1", "-", " ", "\r", "é", "É", "λ", "ב", "א", "字", "𠀋",
    "٣", "३", "𝟗", "€", "\u{A0}", "\u{17F}", "\u{212A}",
];

fn source() -> impl Strategy<Value = String> {
    let tree = select(PIECES).prop_map(String::from).prop_recursive(3, 8, 3, |inner| {
        prop_oneof![
            3 => prop::collection::vec(inner.clone(), 2..4).prop_map(|pieces| pieces.concat()),
            1 => (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("{a}|{b}")),
            2 => (inner, select(&["", "?", "*", "+", "{2}", "{0,2}"][..])).prop_map(|(a, n)| format!("({a}){n}")),
        ]
    });
    (select(&["", "", "^", "^/a", "(?i)^/K"][..]), tree).prop_map(|(start, rest)| format!("{start}{rest}"))
}

fn reference(source: &str, case: Case) -> Regex {
    RegexBuilder::new(source).case_insensitive(case == Case::Ignored).build().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_set_finds_what_trying_each_regex_would(
        sources in prop::collection::vec((source(), select(&[Case::Ignored, Case::Sensitive][..])), 1..50),
        texts in prop::collection::vec(prop::collection::vec(select(TEXTS), 0..6), 60),
    ) {
        let regexes = Vec::from_iter(sources.iter().map(|(source, case)| reference(source, *case)));
        let patterns = Vec::from_iter(sources.iter().map(|(source, case)| Pattern::new(source, *case).unwrap()));
        let set = PatternSet::new(patterns.clone()).unwrap();
        for text in texts.iter().map(|pieces| pieces.concat()) {
            let subject = Subject::new(text.as_bytes());
            let expected = Vec::from_iter((0..regexes.len()).filter(|&at| regexes[at].is_match(&text)));
            let alone = Vec::from_iter((0..patterns.len()).filter(|&at| patterns[at].is_match(&subject)));
            prop_assert_eq!(&alone, &expected, "{:?}", text);
            for &at in expected.iter().take(3) {
                let groups = regexes[at].captures(&text).unwrap();
                let groups = groups.iter().map(|group| group.map_or(0..0, |it| it.range()));
                prop_assert_eq!(patterns[at].captures(&subject), Some(groups.collect()), "{:?}", text);
            }
            prop_assert_eq!(Vec::from_iter(set.matching(&subject).unwrap()), expected, "{:?}", text);
        }
    }
}

#[test]
fn a_representative_is_as_long_as_what_it_replaces() {
    assert!(('\0'..=char::MAX).step_by(7).all(|c| representative(c).len_utf8() == c.len_utf8()));
}

#[test]
fn a_stray_byte_or_a_line_break_does_not_slip_past_a_dot() {
    let pattern = Pattern::new("^/a/.*z$", Case::Ignored).unwrap();
    assert!(pattern.is_match(&Subject::new(b"/a/\n\xffz")));
}

#[test]
fn a_bad_pattern_is_refused_before_it_is_tried() {
    for (source, why) in [
        ("(a", "unclosed group"),
        (r"\p{Nothing}", "Unicode property not found"),
        (r"(?-u)\xFF", "pattern can match invalid UTF-8"),
        ("(a{1000}){1000}", "compiled, it exceeds the size limit of 1 MiB"),
        (r"é\w{200}", "compiled, it exceeds the size limit of 1 MiB"),
    ] {
        assert_eq!(Pattern::new(source, Case::Ignored).unwrap_err().to_string(), why);
    }
}

#[test]
fn of_thousands_of_patterns_only_the_one_with_the_right_text_is_compiled() {
    let shapes = [r"^/NAME/\d+$", r"^/(en|de)/v\d/NAME/[\w-]+$", r"/(NAME|old-NAME)/.*\.png$"];
    let sources = (0..3000).map(|n| shapes[n % 3].replace("NAME", &format!("s{n}x")));
    let patterns = Vec::from_iter(sources.map(|source| Pattern::new(&source, Case::Ignored).unwrap()));
    let set = PatternSet::new(patterns.clone()).unwrap();
    let paths = ["/s300x/7", "/DE/v2/S301x/größe", "/a/old-s302x/b.png", "/en/v1/nothing/a.png"];
    let found = paths.map(|path| set.matching(&Subject::new(path.as_bytes())).unwrap().next());
    assert_eq!(found, [Some(300), Some(301), Some(302), None]);
    assert_eq!(patterns.iter().filter(|pattern| pattern.is_compiled()).count(), 3);

    let holding = |count| String::from_iter((0..count).map(|n| format!("/s{}x/", 3 * n + 1)));
    assert_eq!(set.matching(&Subject::new(holding(100).as_bytes())).map(Iterator::count), Ok(0));
    assert_eq!(set.matching(&Subject::new(holding(101).as_bytes())).err(), Some(TooManyPatterns));
}

#[test]
fn groups_are_known_by_name_and_number() {
    let pattern = Pattern::new(r"^/(a)(?:b)/(?<id>(\d)+)", Case::Ignored).unwrap();
    let found = ["0", "1", "id", "3", "4", "other"].map(|name| pattern.group(name));
    assert_eq!(found, [Some(0), Some(1), Some(2), Some(3), None, None]);
}
