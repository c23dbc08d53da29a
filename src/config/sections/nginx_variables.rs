//! Finds nginx variables in headers and bodies. Copied from nginx, `$host` would be sent as it stands.

use std::sync::LazyLock;

use regex::Regex;

use crate::config::declare::*;

/// A name with an underscore, or one of the few without. `$schema` and `$5` are ordinary text.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$([a-z]+(_[a-z0-9]+)+|host|hostname|scheme|uri|args|request|status|https|msec)(?-u:\b)")
        .expect("the pattern is valid")
});

const TEMPLATED: [&str; 4] = ["rewrite_location", "request_headers", "response_headers", "respond"];

pub fn warn(root: &Node, warnings: &mut Vec<ConfigError>) {
    search(root, false, warnings);
}

fn search(node: &Node, is_templated: bool, warnings: &mut Vec<ConfigError>) {
    let is_templated = is_templated || TEMPLATED.contains(&node.key());
    let Ok(text) = node.text() else {
        let children =
            if node.is_map() || node.is_null() { node.entries().unwrap_or_default() } else { node.items() };
        return children.iter().for_each(|child| search(child, is_templated, warnings));
    };
    let Some(found) = (is_templated && text.contains('$')).then(|| VARIABLE.find(text)).flatten() else {
        return;
    };
    // Only known names are echoed: the value may be a credential.
    let fix = match found.as_str() {
        "$remote_addr" => "for $remote_addr write {ip}",
        "$host" => "for $host write {host}",
        "$scheme" => "for $scheme write {scheme}",
        "$request_uri" => "for $request_uri write {target}",
        "$request_id" => "for $request_id write {request_id}",
        "$proxy_add_x_forwarded_for" => "X-Forwarded-For is set already",
        _ => "write an attribute in braces, such as {header:user-agent}",
    };
    warnings
        .push(node.error(format!("holds what looks like an nginx variable, which is sent as text; {fix}")));
}
