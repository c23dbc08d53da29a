//! The docs, the schema and the binary agree.

mod examples;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::{Value, json};
use tidegate::config::json_schema;

use super::{folder_with, outcome, parse, tidegate};
use crate::support::redis::Redis;
use crate::support::{Call, Echo, Proxy};

fn in_repository(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn page(name: &str) -> String {
    std::fs::read_to_string(in_repository(name)).unwrap()
}

fn page_names() -> Vec<String> {
    let files = in_repository("docs").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let docs = files.map(|name| format!("docs/{}", name.display())).filter(|name| name.ends_with(".md"));
    docs.chain(["README.md".into(), "CHANGELOG.md".into()]).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#:]*)#?([^):]*)\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for name in page_names() {
        let here = in_repository(&name);
        for (whole, [file, fragment]) in link.captures_iter(&page(&name)).map(|found| found.extract()) {
            let target = if file.is_empty() { here.clone() } else { here.with_file_name(file) };
            assert!(target.exists(), "{name}: {whole}");
            if !fragment.is_empty() {
                let text = std::fs::read_to_string(target).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|heading| anchor(heading) == fragment), "{name}: {whole}");
            }
        }
    }
}

#[test]
fn every_command_and_flag_is_in_the_manual() {
    let folder = folder_with(&[]);
    let help = |words: &[&str]| outcome(tidegate(folder.path(), &["help"]).args(words)).1;
    let (commands, operating) = (page("docs/cli.md"), page("docs/operating.md"));
    let listed_command = Regex::new(r"(?m)^  ([a-z][a-z-]+) ").unwrap();
    let listed_flag = Regex::new(r"(?m)^ +(?:-\w, )?(--[a-z-]+)").unwrap();
    let listed = |pattern: &Regex, text: &str| -> Vec<String> {
        let names = pattern.captures_iter(text).map(|found| found[1].to_owned());
        names.filter(|name| !name.ends_with("help")).collect()
    };

    let names = listed(&listed_command, &help(&[]));
    assert!(names.contains(&"import-nginx".into()), "{names:?}");
    for name in &names {
        assert!(commands.contains(&format!("`{name}`")), "{name}");
        // `client ban` has every flag of the other `client` commands.
        let (text, manual) = match name.as_str() {
            "client" => (help(&["client", "ban"]), &operating),
            _ => (help(&[name]), &commands),
        };
        for flag in listed(&listed_flag, &text) {
            assert!(manual.contains(&flag), "{name} {flag}");
        }
    }
}

#[tokio::test]
async fn the_table_of_metrics_has_the_names_and_labels_that_are_served() {
    let (redis, upstream) = (Redis::start(), Echo::start().await);
    let issued = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("a.pem"), issued.cert.pem() + &issued.signing_key.serialize_pem())
        .unwrap();
    let listen = "listen: ['127.0.0.1:0', {address: '127.0.0.1:0', tls: {cert: a.pem, key: a.pem}}]";
    let yaml = format!(
        "{listen}\nredis: {}\nlimits: {{l: {{rate: 1/s, measure: bytes}}}}\nroutes: {{upstream: '{}', limits: l}}",
        redis.url(),
        upstream.url
    );
    let proxy = Proxy::start_in(folder, &yaml).await;
    assert_eq!(proxy.get("/").await.status, 200);

    let words = |pattern: &Regex, text: &str| -> BTreeSet<String> {
        pattern.captures_iter(text).map(|found| found[1].to_owned()).filter(|word| word != "le").collect()
    };
    let series = Regex::new(r"(?m)^tidegate_(\w+?)(?:_bucket|_sum|_count)?((?:\{.*\})?) ").unwrap();
    let label = Regex::new(r#"(\w+)=""#).unwrap();
    let metrics = Call::new(proxy.admin, "GET", "/metrics").await;
    let served = series.captures_iter(metrics.text());
    let served: BTreeSet<_> = served.map(|found| (found[1].to_owned(), words(&label, &found[2]))).collect();

    let operating = page("docs/operating.md");
    let section = operating.split("\n## ").find(|section| section.starts_with("Metrics\n")).unwrap();
    let (row, code) = (Regex::new(r"(?m)^\| `(\w+)` \|([^|]*)\|").unwrap(), Regex::new(r"`(\w+)`").unwrap());
    let listed = row.captures_iter(section).map(|found| (found[1].to_owned(), words(&code, &found[2])));
    assert!(!served.is_empty());
    assert_eq!(listed.collect::<BTreeSet<_>>(), served);
}

/// The key paths of `schema`, with `*` for a name that the user chooses.
fn key_paths(schema: &Value, above: &str, paths: &mut BTreeSet<String>) {
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        paths.insert(format!("{above}{key}"));
        key_paths(inner, &format!("{above}{key}."), paths);
    }
    if schema["additionalProperties"].is_object() {
        key_paths(&schema["additionalProperties"], &format!("{above}*."), paths);
    }
    for choice in schema["anyOf"].as_array().into_iter().flatten() {
        key_paths(choice, above, paths);
    }
}

fn schema_keys() -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    key_paths(&json_schema(), "", &mut paths);
    assert!(paths.contains("limits.*.overrides.keys_file"));
    paths
}

/// A key that was accepted but never read would let a senseless value through.
#[test]
fn every_key_in_the_schema_is_read() {
    for path in schema_keys() {
        let mut file = json!({
            "redis": {"url": "redis://a"},
            "upstreams": {"*": {"servers": "http://a", "circuit_breaker": {"error_count": 1}}},
            "limits": {"*": {"rate": "1/s", "overrides": {"ips": "::1", "rate": "2/s"}}},
            "routes": {"respond": {}},
        });
        if path.contains(".concurrency.") {
            let adaptive = json!({"adaptive": {"min": 1, "max": 2}});
            let plan = json!({"ips": "::1", "concurrency": adaptive});
            file["limits"]["*"] = json!({"key": "global", "concurrency": adaptive, "overrides": plan});
        }
        if path.contains(".priority") {
            file["limits"]["*"] = json!({"concurrency": 1, "max_wait": "1s"});
        }
        if path.starts_with("listen.tls.") {
            file["listen"] = json!({"tls": {"cert": [[]], "key": [[]]}});
        }
        *path.split('.').fold(&mut file, |value, key| &mut value[key]) = json!([[]]);
        let Err(error) = parse(&file.to_string()) else { panic!("{path} is ignored") };
        let section = path.rsplit_once('.').map_or(path.as_str(), |(section, _)| section);
        assert!(!error.message.contains("unknown key"), "{path}: {error}");
        assert!(error.key.starts_with(section) || path == "routes.upstream", "{path}: {error}");
    }
}

#[test]
fn every_key_is_in_the_reference() {
    let reference = page("docs/configuration.md");
    for path in schema_keys() {
        let key = path.rsplit('.').next().unwrap();
        assert!(reference.contains(&format!("\n| `{key}` |")), "{path}");
    }
}
