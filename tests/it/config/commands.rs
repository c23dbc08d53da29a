//! `check`, `schema`, `completions`, and what `run` does before it serves.

use tidegate::config::SHIPPED;

use super::{folder_with, outcome, tidegate, with_limit};

fn check(text: &str, variables: &[(&str, &str)]) -> (i32, String, String) {
    let folder = folder_with(&[("proxy.yaml", text)]);
    outcome(tidegate(folder.path(), &["check"]).envs(variables.iter().copied()))
}

#[test]
fn check_describes_every_feature_and_no_secret() {
    let (code, stdout, stderr) = check(include_str!("everything.yaml"), &[]);
    assert_eq!((code, stderr.as_str()), (0, ""));
    assert_eq!(stdout, include_str!("everything.txt"));
    assert!(!stdout.contains("SECRET"));
}

#[test]
fn the_shipped_file_means_the_same_as_windows_saves_it() {
    let clean = check(SHIPPED, &[]);
    assert!(clean.1.contains("under per-key, per-ip") && clean.2.is_empty(), "{clean:?}");
    assert_eq!(check(&format!("\u{feff}{}", SHIPPED.replace('\n', "\r\n")), &[]), clean);
}

#[test]
fn variables_fill_numbers_and_flags_but_add_no_structure() {
    let text = with_limit(r#"concurrency: "${SLOTS}", shadow: "${TRY:-false}""#) + " # ${UNSET}";
    let (_, stdout, _) = check(&text, &[("SLOTS", "7"), ("TRY", "true")]);
    assert!(stdout.contains("7 in flight") && stdout.contains("In shadow"), "{stdout}");

    let (code, stdout, stderr) = check(&text, &[("SLOTS", "7, all_routes: true")]);
    assert_eq!((code, stdout.as_str()), (1, ""));
    assert!(stderr.starts_with("error: proxy.yaml:2: limits.l.concurrency: "), "{stderr}");
}

#[test]
fn a_bad_command_line_names_its_cause() {
    let folder = folder_with(&[]);
    for (line, expected_code, words) in [
        ("", 2, "Usage"),
        ("chekc", 2, "check"),
        ("check", 1, "proxy.yaml"),
        ("run", 1, "--upstream"),
        ("run --rate 5/s", 2, "--upstream"),
        ("run -c a.yaml --upstream http://a --rate 5/s", 2, "cannot be used with"),
        ("run --upstream http://a --rate 5", 2, "--rate: `5` is not a rate"),
        ("run --upstream http://a/v1 --rate 5/s", 2, "--upstream: "),
        ("run --upstream http://a --rate 5/s --key heder:a", 2, "--key: "),
        ("run --upstream http://a --rate 5/s --redis http://:SECRET@a", 2, "--redis: "),
    ] {
        let (code, stdout, stderr) = outcome(tidegate(folder.path(), &[]).args(line.split_whitespace()));
        assert_eq!((code, stdout.as_str()), (expected_code, ""), "{line}");
        assert!(stderr.contains(words) && !stderr.contains("SECRET"), "{line}: {stderr}");
    }
}

#[test]
fn the_schema_and_completions_are_printed() {
    let folder = folder_with(&[]);
    let printed = |args| outcome(&mut tidegate(folder.path(), args)).1;
    let schema: serde_json::Value = serde_json::from_str(&printed(&["schema"])).unwrap();
    assert_eq!(schema, tidegate::config::json_schema());
    assert!(printed(&["completions", "bash"]).contains("import-nginx"));
}

#[test]
fn a_reader_that_has_left_is_no_error() {
    let folder = folder_with(&[("proxy.yaml", SHIPPED)]);
    for args in [&["check"][..], &["schema"], &["completions", "zsh"]] {
        let (reader, closed) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(outcome(tidegate(folder.path(), args).stdout(closed)), (0, String::new(), String::new()));
    }
}
