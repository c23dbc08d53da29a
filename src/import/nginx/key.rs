//! A zone's key: from nginx's variables to the parts of a limit's `key`.

use std::sync::LazyLock;

use regex::Regex;

use super::directive::Directive;
use super::notes::Notes;
use super::scope::Scope;

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{?(\w+)\}?").expect("the pattern is valid"));

#[derive(Clone, Default)]
pub struct Key {
    /// Empty when the key is a constant.
    pub parts: Vec<String>,
    /// It holds `$server_name`, so each server has a budget of its own.
    pub per_server: bool,
    /// nginx does not count a request whose key is empty.
    pub can_be_empty: bool,
    pub exempt_ips: Vec<String>,
}

impl Key {
    pub fn of(
        zone: &Directive,
        http: &Scope<'_>,
        client_ip_header: Option<&str>,
        notes: &Notes,
    ) -> Result<Self, String> {
        let (expression, exempt_ips) = allowlist(zone.arg(0), http).unwrap_or((zone.arg(0), Vec::new()));
        let mut key = Self { exempt_ips, ..Self::default() };
        for (_, [variable]) in VARIABLE.captures_iter(expression).map(|found| found.extract()) {
            let part = match (variable, variable.split_once('_')) {
                ("server_name", _) => {
                    key.per_server = true;
                    continue;
                }
                ("binary_remote_addr" | "remote_addr", _) => "ip".into(),
                ("host" | "http_host", _) => "host".into(),
                ("uri" | "document_uri", _) => "path".into(),
                ("request_method", _) => "method".into(),
                ("request_uri", _) => {
                    notes.add(zone, "`key: path` leaves out the query, which $request_uri includes");
                    "path".into()
                }
                ("proxy_add_x_forwarded_for", _) => header("x-forwarded-for", zone, client_ip_header, notes)?,
                (_, Some(("http", name))) => {
                    header(&name.replace('_', "-").to_lowercase(), zone, client_ip_header, notes)?
                }
                (_, Some(("arg", name))) => format!("query:{name}"),
                (_, Some(("cookie", name))) => format!("cookie:{name}"),
                _ => return Err(format!("no key matches ${variable}")),
            };
            if !key.parts.contains(&part) {
                key.parts.push(part);
            }
        }
        // Only headers, query parameters and cookies have a name after a colon, and can be absent.
        let all_optional = !key.parts.is_empty() && key.parts.iter().all(|part| part.contains(':'));
        let has_fixed_text = key.per_server || !VARIABLE.replace_all(expression, "").is_empty();
        // With several parts, a client could leave one out and skip a limit that nginx applied.
        key.can_be_empty = all_optional && !has_fixed_text && key.parts.len() == 1;
        if all_optional && !key.can_be_empty {
            notes.add(zone, "requests that lack a part of the key are counted by address in its place");
        }
        Ok(key)
    }
}

/// Forwarding headers are dropped unless a trusted proxy sent them, so a key on one would count nobody.
fn header(
    name: &str,
    zone: &Directive,
    client_ip_header: Option<&str>,
    notes: &Notes,
) -> Result<String, String> {
    if ["x-forwarded-for", "x-real-ip", "forwarded"].contains(&name) || client_ip_header == Some(name) {
        notes.add(zone, "it now counts by `ip`; behind a balancer, list that in `trusted_proxies`, or all its clients share one budget");
        Ok("ip".into())
    } else if ["x-forwarded-host", "x-forwarded-proto", "via"].contains(&name) {
        Err(format!("no key can read {name}, which only a trusted proxy may send"))
    } else {
        Ok(format!("header:{name}"))
    }
}

/// Sees through the usual way to exempt addresses: a `geo` that flags them, and a `map` that gives
/// flagged ones an empty key. Returns the key of all others, and the addresses.
fn allowlist<'a>(variable: &str, http: &Scope<'a>) -> Option<(&'a str, Vec<String>)> {
    let map = http.own("map").iter().find(|map| map.arg(1) == variable)?;
    let geo = http.own("geo").iter().find(|geo| geo.args == [map.arg(0)])?;
    if map.block.iter().any(|row| row.name.starts_with('~') || row.name == "include") {
        return None;
    }
    let lookup = |table: &'a Directive, name: &str| {
        table.block.iter().find(|row| row.name == name).map(|row| row.arg(0))
    };
    let key_for = |flag| lookup(map, flag).or(lookup(map, "default")).unwrap_or_default();
    let usual = key_for(lookup(geo, "default").unwrap_or_default());
    let listed = geo.block.iter().filter(|row| row.name != "default");
    let exempt = listed.map(|row| key_for(row.arg(0)).is_empty().then(|| row.name.clone()));
    Some((usual, exempt.collect::<Option<_>>()?)).filter(|_| !usual.is_empty())
}
