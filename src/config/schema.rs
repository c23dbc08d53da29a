//! The JSON Schema that lets an editor complete and check `proxy.yaml`.

use serde_json::{Map, Value, json};

use super::vocabulary::{Kind, Section, TOP};

/// Keys and shapes. Rules that span keys are left to [`Config::parse`](super::Config::parse).
pub fn json_schema() -> Value {
    let mut schema = section(&TOP);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Tidegate proxy.yaml".into();
    schema["required"] = json!(["routes"]);
    schema
}

fn section(section: &Section) -> Value {
    let properties = section.keys.iter().map(|key| {
        let mut schema = kind(&key.kind);
        schema["description"] = key.help.into();
        (key.name.to_owned(), schema)
    });
    let mut schema = json!({
        "type": "object",
        "properties": properties.collect::<Map<_, _>>(),
        "additionalProperties": false,
    });
    if section.holds_anchors {
        schema["patternProperties"] = json!({"^x-": {}});
    }
    schema
}

fn kind(of: &Kind) -> Value {
    let variable = json!({"type": "string", "pattern": r"\$\{"});
    match of {
        Kind::Text => json!({"type": ["string", "number"]}),
        Kind::Number => {
            json!({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": r"^[0-9._]+$|\$\{"}]})
        }
        Kind::Flag => json!({"anyOf": [{"type": "boolean"}, {"enum": ["on", "off", "yes", "no"]}, variable]}),
        Kind::Off => json!({"enum": ["off", false]}),
        Kind::Choice(words) => json!({"anyOf": [{"enum": words}, variable]}),
        Kind::Map(keys) => section(keys),
        Kind::Named(value) => json!({"type": "object", "additionalProperties": kind(value)}),
        Kind::List(item) => json!({"anyOf": [{"type": "array", "items": kind(item)}, kind(item)]}),
        Kind::Any(kinds) => json!({"anyOf": kinds.iter().map(kind).collect::<Vec<_>>()}),
    }
}
