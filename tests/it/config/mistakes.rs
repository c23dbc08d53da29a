//! Every mistake is named with its file, line, key and fix, and shows no secret.

use super::{ROUTE, parse};

const LIMITS: &str = "limits: {window: {rate: 10/s, overrides: {name: small, ips: '::1', rate: 5/s}}, \
    log: {rate: 9999/s, algorithm: sliding_log}, slots: {concurrency: 5}, \
    queue: &queue {rate: 1/s, algorithm: leaky_bucket}, queue2: *queue}";

#[test]
fn each_mistake_in_the_table_is_explained() {
    let mut heading = "";
    let mut failures = Vec::new();
    for row in include_str!("mistakes.txt").lines().filter(|row| !row.is_empty() && !row.starts_with('#')) {
        let [yaml, key, words] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            assert!(row.starts_with('['), "{row}");
            heading = row;
            continue;
        };
        let (text, above) = match heading {
            "[top]" => (format!("{ROUTE}\n{yaml}"), ""),
            "[limit]" => (super::with_limit(yaml), "limits.l"),
            "[route]" => (format!("{LIMITS}\nroutes: [{{upstream: 'http://a', {yaml}}}]"), "routes[0]"),
            _ => (format!("# a comment\n{yaml}"), ""),
        };
        let place = format!("proxy.yaml:2: {above}{key}");
        match parse(&text).map(drop).map_err(|error| (error.to_string(), error.key)) {
            Err((message, at))
                if at == format!("{above}{key}")
                    && message.starts_with(&place)
                    && message.contains(words)
                    && !message.contains("SECRET") => {}
            other => failures.push(format!("{row}\n    got {other:?}")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn message(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

#[test]
fn a_mistake_in_block_style_has_its_own_line() {
    let text = "limits:\r\n  login:\r\n    key: ip\r\n    rat: 5/min\r\n";
    assert_eq!(message(text), "proxy.yaml:4: limits.login.rat: unknown key; did you mean `rate`?");
}

#[test]
fn a_mistake_in_a_merged_mapping_is_on_the_anchors_line() {
    let text = "x-base: &base\n  rate: lots\nlimits:\n  a:\n    <<: *base\n";
    assert!(message(text).starts_with("proxy.yaml:2: limits.a.rate: "));
}

#[test]
fn broken_syntax_is_placed_but_not_quoted() {
    for (text, words) in [
        ("limits:\n\ta: SECRET\n", "proxy.yaml:2: "),
        ("limits:\n\ta: SECRET\n", "not tabs"),
        ("redis: \"redis://:SECRET@a\nworkers: 1\n", "not valid YAML"),
        ("workers:\u{a0}1\nadmin: off\n", "non-breaking space"),
        ("workers: 1\n---\nworkers: 2\n", "second YAML document"),
    ] {
        let message = message(text);
        assert!(message.contains(words) && !message.contains("SECRET"), "{message}");
    }
}

#[test]
fn a_half_written_file_is_not_a_configuration() {
    for text in ["", "\n", "# only a comment\n", "---\n", "\u{feff}", "limits:\n", "routes:\n  - path: /\n"] {
        assert!(message(text).starts_with("proxy.yaml:"), "{text:?}");
    }
}

#[test]
fn a_file_past_a_stated_bound_is_refused() {
    assert!(message(&format!("routes: {}", "[".repeat(100))).contains("32 levels"));
    assert!(message(&format!("routes: {}", "[".repeat(1_000_000))).starts_with("proxy.yaml:1: "));

    let levels = (1..30).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let aliases = format!("x-0: &a0 x\n{}", levels.collect::<String>());
    assert!(message(&aliases).contains("too large"));

    let chain: String = (1..2000).map(|n| format!("x-{n}: &a{n} [*a{}]\n", n - 1)).collect();
    assert!(message(&format!("x-0: &a0 x\n{chain}")).contains("32 levels"));

    let long_text = format!("x-0: &a {}\nx-1: [{}]", "x".repeat(100_000), "*a,".repeat(1000));
    assert!(message(&long_text).contains("too large"));

    let limits: String = (0..33).map(|n| format!("  l{n}: {{rate: 1/s, all_routes: true}}\n")).collect();
    assert!(message(&format!("limits:\n{limits}{ROUTE}")).contains("at most 32 limits"));
}
