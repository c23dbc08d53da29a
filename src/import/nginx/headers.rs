//! `proxy_set_header`, `proxy_hide_header` and `add_header`, and the same for gRPC.
//!
//! An upstream believes a header that nginx overwrote. If the edit were dropped, the client would
//! choose that header, so an edit that cannot be carried over closes the route.

use indexmap::IndexMap;
use serde_yaml::Value;

use super::directive::Directive;
use super::listeners::Listeners;
use super::notes::Notes;
use super::scope::Scope;
use super::yaml;

/// They belong to one connection, and Tidegate never passes them on as they came.
const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

/// The value of `request_headers`. `module` is `proxy` or `grpc`, and `authority` is the upstream's.
pub fn of_request(
    scope: &Scope<'_>,
    module: &str,
    authority: &str,
    listeners: &Listeners,
    notes: &Notes,
) -> Option<Value> {
    let mut edits = Edits::default();
    let directives = scope.all(&format!("{module}_set_header"));
    if !directives.iter().any(|directive| directive.arg(0).eq_ignore_ascii_case("host")) {
        edits.set.insert("host".into(), vec![authority.into()]);
    }
    // A trusted proxy's forwarding headers are passed on, and it may have taken them from the client.
    let writes_forwarding = listeners.trusted_proxies.is_empty();
    edits.add_each(directives, notes, |name, value| match (name, value) {
        _ if HOP_BY_HOP.contains(&name) || value == format!("$http_{}", name.replace('-', "_")) => None,
        ("host", "$host" | "$host:$server_port")
        | ("x-real-ip", "$remote_addr")
        | ("x-forwarded-for", "$proxy_add_x_forwarded_for") => None,
        ("x-forwarded-for", "$remote_addr")
        | ("x-forwarded-host", "$host" | "$http_host")
        | ("x-forwarded-proto", "$scheme")
            if writes_forwarding =>
        {
            None
        }
        (_, "$proxy_host") => Some(authority.into()),
        (_, "$scheme") => Some(listeners.scheme().unwrap_or(value).into()),
        (_, "$server_port") => Some(listeners.port().unwrap_or(value).into()),
        _ => Some(value.into()),
    })?;
    Some(edits.into_yaml())
}

/// The value of `response_headers`. `module` is `None` where nothing is forwarded.
pub fn of_response(scope: &Scope<'_>, module: Option<&str>, notes: &Notes) -> Option<Value> {
    let mut edits = Edits::default();
    let hidden = module.map_or(&[][..], |module| scope.all(&format!("{module}_hide_header")));
    if module.is_some() && scope.get("server_tokens").is_some_and(|tokens| tokens.has("off")) {
        edits.remove.push("server".into());
    }
    let (dropped, added): (Vec<_>, Vec<_>) =
        scope.all("add_header").iter().copied().partition(|add| protects_nothing(add));
    for directive in dropped {
        notes.skip(directive, "a route sets only fixed, end-to-end headers");
    }
    let as_written = |name: &str, value: &str| (!HOP_BY_HOP.contains(&name)).then(|| value.into());
    edits.add_each(&[hidden, &added].concat(), notes, as_written)?;
    Some(edits.into_yaml())
}

/// Whether an `add_header` cannot be carried over, and only informs the client or grants it something.
fn protects_nothing(add: &Directive) -> bool {
    let (name, value) = (add.arg(0).to_lowercase(), add.arg(1));
    let is_diagnostic = ["$upstream_", "$request_"].iter().any(|variable| value.starts_with(variable));
    HOP_BY_HOP.contains(&name.as_str())
        || name == "content-length"
        || (value.contains('$') && (name.starts_with("access-control-") || is_diagnostic))
}

#[derive(Default)]
struct Edits {
    set: IndexMap<String, Vec<String>>,
    remove: Vec<String>,
}

impl Edits {
    /// `value_for` is given a name and a value, and returns `None` where no edit is needed.
    fn add_each(
        &mut self,
        directives: &[&Directive],
        notes: &Notes,
        value_for: impl Fn(&str, &str) -> Option<String>,
    ) -> Option<()> {
        let mut all_added = Some(());
        for directive in directives {
            let name = directive.arg(0).to_lowercase();
            if let Some(value) = value_for(&name, directive.arg(1)) {
                all_added = notes.or_close(directive, self.add(&name, &value)).and(all_added);
            }
        }
        all_added
    }

    /// An empty value removes the header.
    fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        if value.contains('$') {
            return Err("a header cannot hold variables".into());
        }
        let verify = |edit, what| yaml::verify_route([("request_headers", yaml::map([(edit, what)]))]);
        if value.is_empty() {
            verify("remove", name.into())?;
            self.remove.push(name.into());
        } else {
            verify("set", yaml::map([(name, value.into())]))?;
            self.set.entry(name.into()).or_default().push(value.into());
        }
        Ok(())
    }

    fn into_yaml(mut self) -> Value {
        self.remove.retain(|name| !self.set.contains_key(name));
        let set = self.set.into_iter().map(|(name, values)| (name, yaml::compact(values)));
        yaml::map([("set", yaml::map(set)), ("remove", self.remove.into())])
    }
}
