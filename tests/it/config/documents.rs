//! The docs, the schema and the reader agree.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};
use tidegate::config::json_schema;

use super::{folder_with, outcome, parse, tidegate};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn every_yaml_block_in_the_docs_passes_check() {
    let variable = regex::Regex::new(r"\$\{(\w+)\}").unwrap();
    let named_file = regex::Regex::new(r"\b(cert|key|ca_file|keys_file): ([\w-][\w/.-]*\.\w+)").unwrap();
    let identity = rcgen::generate_simple_self_signed(["example.com".into()]).unwrap();
    let pem = identity.cert.pem() + &identity.signing_key.serialize_pem();

    let pages =
        ["README.md", "docs/*.md"].map(|pattern| glob::glob(&format!("{REPOSITORY}/{pattern}")).unwrap());
    let mut checked = 0;
    for page in pages.into_iter().flatten().map(Result::unwrap) {
        let text = std::fs::read_to_string(&page).unwrap();
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let files = named_file.captures_iter(block).map(|found| match found.extract().1 {
                ["keys_file", name] => (name, "a-key\n"),
                [_, name] => (name, pem.as_str()),
            });
            let folder = folder_with(&files.chain([("proxy.yaml", block)]).collect::<Vec<_>>());
            let variables = variable.captures_iter(block).map(|found| match found.extract().1 {
                [name] if name.ends_with("REDIS_URL") => (name, "redis://127.0.0.1"),
                [name] => (name, "a-value"),
            });
            let (code, _, stderr) = outcome(tidegate(folder.path(), &["check"]).envs(variables));
            assert_eq!(code, 0, "{}: {stderr}\n{block}", page.display());
            checked += 1;
        }
    }
    assert!(checked > 0);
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
    let reference = std::fs::read_to_string(Path::new(REPOSITORY).join("docs/configuration.md")).unwrap();
    for path in schema_keys() {
        let key = path.rsplit('.').next().unwrap();
        assert!(reference.contains(&format!("\n| `{key}` |")), "{path}");
    }
}
