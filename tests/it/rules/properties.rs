//! The condition matcher against a plain model, and the body reader against any spelling.

use std::sync::{Arc, LazyLock};

use http::Request;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};
use tidegate::admission::{Head, Rejection, Rulebook};
use tidegate::config::Attribute;
use tidegate::inspect::{Inspector, Issuers};

use super::{FORM, JSON};
use crate::config::parse;
use crate::proxy::{one_limit, rulebook};

const WORDS: [&str; 3] = ["red", "green", "grey"];
const PATHS: [&str; 4] = ["/a", "/a/b", "/ab", "/c/b"];

/// One of `WORDS` or nothing in each of two headers and a query, a path, and an address.
#[derive(Debug)]
struct Sample {
    words: [Option<&'static str>; 3],
    path: &'static str,
    host: u8,
}

/// An attribute, its value as it is written, and for which samples that holds.
type Test = (&'static str, Value, Arc<dyn Fn(&Sample) -> bool>);

#[derive(Clone)]
struct Condition(Vec<Vec<Test>>);

impl Condition {
    fn written(&self) -> Value {
        self.0
            .iter()
            .map(|tests| {
                Map::from_iter(tests.iter().map(|(name, value, _)| (name.to_string(), value.clone())))
            })
            .collect()
    }

    fn holds(&self, sample: &Sample) -> bool {
        self.0.iter().any(|tests| tests.iter().all(|(_, _, holds)| holds(sample)))
    }
}

impl std::fmt::Debug for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.written())
    }
}

/// The test of one of five attributes that `choice` picks.
fn test(attribute: usize, choice: usize) -> Test {
    let name = ["header:a", "header:b", "query:c", "path", "ip"][attribute];
    let word = move |sample: &Sample| sample.words[attribute];
    match (attribute, choice) {
        (3, 0..3) => (name, json!("/a"), Arc::new(|it| matches!(it.path, "/a" | "/a/b"))),
        (3, 3..5) => (name, json!(["/*/b", "/ab"]), Arc::new(|it| it.path != "/a")),
        (3, _) => (name, json!({"matches": "B$"}), Arc::new(|it| it.path.ends_with('b'))),
        (4, bits) => {
            (name, json!(format!("10.0.0.0/{}", 32 - bits)), Arc::new(move |it| it.host >> bits == 0))
        }
        (_, 0..3) => (
            name,
            json!(WORDS[choice..]),
            Arc::new(move |it| word(it).is_some_and(|it| WORDS[choice..].contains(&it))),
        ),
        (_, 3) => {
            (name, json!({"matches": "^GR"}), Arc::new(move |it| word(it).is_some_and(|it| it != "red")))
        }
        _ => (name, json!({"present": choice == 4}), Arc::new(move |it| word(it).is_some() == (choice == 4))),
    }
}

fn condition() -> impl Strategy<Value = Condition> {
    let alternative = (subsequence(vec![0, 1, 2, 3, 4], 1..4), [const { 0..6_usize }; 5]);
    prop::collection::vec(alternative, 1..3).prop_map(|all| {
        Condition(
            all.iter()
                .map(|(names, choices)| names.iter().map(|&at| test(at, choices[at])).collect())
                .collect(),
        )
    })
}

fn sample() -> impl Strategy<Value = Sample> {
    let words = prop::array::uniform3(prop::option::of(select(&WORDS[..])));
    (words, select(&PATHS[..]), 0..40_u8).prop_map(|(words, path, host)| Sample { words, path, host })
}

fn limits_met(rulebook: &Rulebook, sample: &Sample) -> Vec<usize> {
    let mut request = Request::get(format!("{}?c={}", sample.path, sample.words[2].unwrap_or_default()));
    for (name, word) in
        ["a", "b"].into_iter().zip(sample.words).filter_map(|(name, word)| Some((name, word?)))
    {
        request = request.header(name, word);
    }
    let request = request.body(()).unwrap();
    let head = Head::of(&request, [10, 0, 0, sample.host].into());
    rulebook.claims(&rulebook.attributes(&head, Some(0))).unwrap().iter().map(|claim| claim.limit).collect()
}

/// The value of `body:email`.
fn email(kind: &str, body: Vec<u8>) -> Result<Vec<u8>, Rejection> {
    static RULEBOOK: LazyLock<Arc<Rulebook>> =
        LazyLock::new(|| rulebook(&one_limit("key: 'body:email', rate: 1/s")).into());
    let request = Request::post("/").header("content-type", kind).body(()).unwrap();
    let head = Head::of(&request, [10, 0, 0, 1].into());
    let attributes = RULEBOOK.attributes(&head, Some(0));
    Inspector::new(RULEBOOK.clone(), Issuers::new(&[], None).unwrap()).supply_body(&attributes, body.into());
    Ok(attributes.read(&Attribute::Body("email".into()))?.concat())
}

/// `fields` in each format. `seed` chooses which characters are in upper case, and which are escaped.
fn bodies(fields: &[(&str, &str)], seed: u64) -> [(&'static str, String); 3] {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut spell = |escape: fn(char) -> String, join: fn(String, String) -> String| {
        let mut respell = |text: &str| {
            String::from_iter(text.chars().map(|c| match random.u8(..3) {
                0 => c.to_string(),
                1 => c.to_uppercase().to_string(),
                _ => escape(c),
            }))
        };
        Vec::from_iter(fields.iter().map(|(name, value)| join(respell(name), respell(value))))
    };
    let json = spell(|c| format!("\\u{:04x}", c as u32), |name, value| format!("\"{name}\": \" {value}\""));
    let form = spell(
        |c| c.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect(),
        |name, value| format!("{name}={value}+"),
    );
    let parts = spell(String::from, |name, value| {
        format!("--=\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    });
    [
        (JSON, format!("{{{}}}", json.join(","))),
        (FORM, form.join("&")),
        ("multipart/form-data; boundary=\"=\"", parts.concat() + "--=--\r\n"),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(429),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_limits_that_apply_are_those_whose_conditions_hold(
        guards in prop::collection::vec((condition(), prop::option::of(condition())), 1..8),
        samples in prop::collection::vec(sample(), 30),
    ) {
        let mut file = json!({"routes": {"respond": {}}});
        for (at, (when, unless)) in guards.iter().enumerate() {
            let limit = &mut file["limits"][at.to_string()];
            *limit = json!({"rate": "1/s", "all_routes": true, "when": when.written()});
            if let Some(unless) = unless {
                limit["unless"] = unless.written();
            }
        }
        let passes = |at: usize, sample| guards[at].0.holds(sample) && !guards[at].1.iter().any(|it| it.holds(sample));
        match parse(&file.to_string()) {
            Ok(config) => {
                let rulebook = Rulebook::new(config).unwrap();
                for sample in &samples {
                    let expected = Vec::from_iter((0..guards.len()).filter(|&at| passes(at, sample)));
                    prop_assert_eq!(limits_met(&rulebook, sample), expected, "{:?}", sample);
                }
            }
            Err(error) => {
                let at = error.key.split('.').nth(1).unwrap().parse().unwrap();
                prop_assert!(error.message.contains("none ever would") && !samples.iter().any(|it| passes(at, it)), "{}", error);
            }
        }
    }

    #[test]
    fn every_spelling_of_a_field_is_one_value(account in "[a-zéж0-9@.]{1,12}", noise in "[a-d]{1,6}", seed: u64) {
        for (kind, body) in bodies(&[(&noise, &noise), ("email", &account), ("email", &account)], seed) {
            prop_assert_eq!(email(kind, body.into()), Ok(account.clone().into()));
        }
        for (kind, body) in bodies(&[("email", &account), (&noise, &noise), ("email", "_")], seed) {
            prop_assert!(matches!(email(kind, body.into()), Err(Rejection::AmbiguousKey(_))));
        }
    }

    #[test]
    fn a_damaged_body_has_a_value_or_is_the_clients_fault(at: prop::sample::Index, byte: u8, cut: bool, seed: u64) {
        for (kind, body) in bodies(&[("a", "b"), ("email", "ann")], seed) {
            let (at, mut body) = (at.index(body.len()), body.into_bytes());
            body[at] = byte;
            body.truncate(if cut { at } else { body.len() });
            prop_assert!(email(kind, body).err().is_none_or(|why| why.status().is_client_error()));
        }
    }
}
