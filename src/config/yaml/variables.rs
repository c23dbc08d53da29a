//! `${VAR}` and `${VAR:-default}`. They expand inside one parsed value, so cannot add structure.

use std::env::VarError;

pub fn expand(text: &str, lookup: impl Fn(&str) -> Result<String, VarError>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        if let Some(inside) = after.strip_prefix('{') {
            let (reference, after) = inside.split_once('}').ok_or(MALFORMED)?;
            expanded.push_str(&value(reference, &lookup)?);
            rest = after;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    Ok(expanded + rest)
}

const MALFORMED: &str = "a variable is written ${NAME} or ${NAME:-default}; write $$ for a dollar sign";

fn value(reference: &str, lookup: impl Fn(&str) -> Result<String, VarError>) -> Result<String, String> {
    let (name, default) =
        reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_name || reference.contains("${") {
        return Err(MALFORMED.into());
    }
    match (lookup(name), default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Ok(value), _) => Ok(value),
        (Err(VarError::NotUnicode(_)), _) => Err(format!("the variable {name} is not UTF-8")),
        (Err(VarError::NotPresent), Some(default)) => Ok(default.into()),
        (Err(VarError::NotPresent), None) => {
            Err(format!("the variable {name} is not set; set it, or write ${{{name}:-default}}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        let lookup = |name: &str| match name {
            "SET" => Ok("${OTHER}".into()),
            "EMPTY" => Ok(String::new()),
            _ => Err(VarError::NotPresent),
        };
        expand(text, lookup)
    }

    #[test]
    fn variables_expand_once() {
        for (text, expected) in [
            ("a${SET}b", "a${OTHER}b"),
            ("${UNSET:-5/min}", "5/min"),
            ("${EMPTY:-x}${EMPTY}", "x"),
            ("$${UNSET} $$ $5 ^/a$", "${UNSET} $ $5 ^/a$"),
        ] {
            assert_eq!(expanded(text).unwrap(), expected);
        }
    }

    #[test]
    fn malformed_references_are_refused() {
        for text in ["${", "${}", "${A B}", "${A:-${B}}", "${SET:?}"] {
            assert_eq!(expanded(text).unwrap_err(), MALFORMED);
        }
    }
}
