//! Picks the claims that the configuration names out of a verified token.

use serde_json::Value;

use crate::admission::Fields;

pub fn pick(claims: &Value, names: &[String]) -> Fields {
    let mut fields = Fields::default();
    for name in names {
        let Some(claim) = find(claims, name) else { continue };
        for member in claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice) {
            match member {
                Value::Null => {}
                Value::String(text) => fields.add(name, text.as_bytes()),
                other => fields.add(name, other.to_string().as_bytes()),
            }
        }
    }
    fields
}

/// The exact name comes first at each level, as a name such as `https://example.com/app` has dots.
fn find<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let beneath = |(dot, _)| find(object.get(&name[..dot])?, &name[dot + 1..]);
    object.get(name).or_else(|| name.rmatch_indices('.').find_map(beneath))
}
