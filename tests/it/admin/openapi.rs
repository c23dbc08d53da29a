//! The API's description must say what the API does: every call, every field and no other.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{overview_when, post, statuses};
use crate::support::{Call, Proxy, closed_port};

struct Description(Value);

impl Description {
    fn resolve<'a>(&'a self, part: &'a Value) -> &'a Value {
        part["$ref"].as_str().map_or(part, |path| self.0.pointer(&path[1..]).expect(path))
    }

    /// The schemas that all apply: this one, and those of its `allOf`.
    fn flatten<'a>(&'a self, schema: &'a Value) -> Vec<&'a Value> {
        let schema = self.resolve(schema);
        schema["allOf"]
            .as_array()
            .map_or(vec![schema], |all| all.iter().flat_map(|it| self.flatten(it)).collect())
    }

    /// It is stricter than JSON Schema, as a field that is not described is an error.
    fn check(&self, schema: &Value, value: &Value) -> Result<(), String> {
        let all = self.flatten(schema);
        if let Some(choices) = all[0]["oneOf"].as_array() {
            let fits = choices.iter().filter(|choice| self.check(choice, value).is_ok()).count();
            return if fits == 1 { Ok(()) } else { Err(format!("{fits} of {choices:?} fit {value}")) };
        }
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let listed = |list: &Value, item: &Value| list.as_array().is_some_and(|list| list.contains(item));
        for schema in &all {
            let has_type = schema["type"] == kind || listed(&schema["type"], &json!(kind));
            let mut required = schema["required"].as_array().into_iter().flatten();
            let is_whole = required.all(|name| value.get(name.as_str().unwrap()).is_some());
            if !(has_type && is_whole && (schema["enum"].is_null() || listed(&schema["enum"], value))) {
                return Err(format!("{value} is not {schema}"));
            }
        }
        value.as_array().into_iter().flatten().try_for_each(|item| self.check(&all[0]["items"], item))?;
        value.as_object().into_iter().flatten().try_for_each(|(name, field)| {
            let described = all.iter().find_map(|schema| schema["properties"].get(name));
            self.check(described.ok_or(format!("{name} is not described"))?, field)
        })
    }

    fn check_content(&self, part: &Value, media_type: &str, value: &Value) {
        self.check(&self.resolve(part)["content"][media_type]["schema"], value).unwrap();
    }
}

#[tokio::test]
async fn every_call_and_answer_is_as_described() {
    let (nowhere, _reserved) = closed_port();
    let proxy = Proxy::start(&format!(
        "limits: {{l: {{key: 'header:x-api-key', rate: 1/month, overrides: [{{name: pro, rate: 2/month}}]}}}}
routes: [{{path: /down, upstream: 'http://{nowhere}'}}, {{path: /, respond: {{}}, limits: l}}]"
    ))
    .await;
    let api = Description(Call::new(proxy.admin, "GET", "/api/openapi.json").await.json());
    statuses(&proxy, "a", 2).await;

    let fingerprint = "0".repeat(32);
    let calls = [
        ("show", json!({"limit": "l", "key": "a", "plan": "pro"})),
        ("show", json!({"limit": "l", "keys": ["a", "b"]})),
        ("show", json!({"limit": "none"})),
        ("plan", json!({"limit": "l", "key": ["ip:10.0.0.1"], "to": "pro", "for": "30d"})),
        ("plan", json!({"limit": "l", "key": "b", "clear": true})),
        ("reset", json!({"limit": "l", "fingerprint": fingerprint})),
        ("unban", json!({"limit": "l", "key": "a"})),
        ("ban", json!({"limit": "l", "key": "a"})),
        (
            "list",
            json!({"limit": "l", "banned": false, "assigned": false, "over": "0%", "fingerprint": "", "cursor": null, "count": 1}),
        ),
    ];
    let (mut paths, mut fields) = (BTreeSet::from(["/api/overview".to_owned()]), BTreeSet::new());
    for (verb, body) in calls {
        let path = format!("/api/client/{verb}");
        let operation = &api.0["paths"][&path]["post"];
        api.check_content(&operation["requestBody"], "application/json", &body);
        let reply = post(&proxy, verb, body.clone()).await;
        assert_eq!(reply.status == 200, body["limit"] == "l", "{reply:?}");
        let response = &operation["responses"][if reply.status == 200 { "200" } else { "default" }];
        api.check_content(response, reply.header("content-type").unwrap(), &reply.json());
        fields.extend(body.as_object().unwrap().keys().cloned());
        paths.insert(path);
    }
    let lists = ["routes", "limits", "points", "most_refused", "bans"];
    let overview =
        overview_when(&proxy, "", |seen| lists.iter().all(|list| seen[list].get(0).is_some())).await;
    api.check_content(
        &api.0["paths"]["/api/overview"]["get"]["responses"]["200"],
        "application/json",
        &overview,
    );

    let names = |mapping: &Value| BTreeSet::from_iter(mapping.as_object().unwrap().keys().cloned());
    let [query, list] =
        ["Query", "ListQuery"].map(|name| names(&api.0["components"]["schemas"][name]["properties"]));
    assert_eq!((paths, fields), (names(&api.0["paths"]), &query | &list));
}
