//! `proxy_set_header`, `proxy_hide_header` and `add_header`, and the same for gRPC.
//!
//! An upstream believes a header that nginx overwrote. If the edit were dropped, the client would
//! choose that header, so an edit that cannot be carried over closes the route.

use indexmap::IndexMap;
use serde_yaml::Value;

use super::directive::Directive;
use super::request::{HOP_BY_HOP, Request};
use super::scope::Scope;
use super::variables::expand;
use crate::import::yaml;

/// The statuses that get an `add_header` without `always`.
const SUCCESSES: [u64; 10] = [200, 201, 204, 206, 301, 302, 303, 304, 307, 308];

/// The value of `request_headers`. `module` is `proxy` or `grpc`, and `authority` is the upstream's.
pub fn of_request(scope: &Scope<'_>, module: &str, authority: &str, request: &mut Request) -> Option<Value> {
    let mut edits = Edits::default();
    let directives = scope.all(&format!("{module}_set_header"));
    if !directives.iter().any(|directive| directive.arg(0).eq_ignore_ascii_case("host")) {
        edits.by_verb.entry("set").or_default().insert("host".into(), vec![authority.into()]);
    }
    // A trusted proxy's forwarding headers are passed on, and it may have taken them from the client.
    let writes_forwarding = request.site.listeners.trusted_proxies.is_empty();
    let mut all_added = Some(());
    for directive in directives {
        let (name, value) = (directive.arg(0).to_lowercase(), directive.arg(1));
        let is_done_anyway = match (name.as_str(), value) {
            ("x-real-ip", "$remote_addr") | ("x-forwarded-for", "$proxy_add_x_forwarded_for") => true,
            ("x-forwarded-for", "$remote_addr")
            | ("x-forwarded-host", "$http_host")
            | ("x-forwarded-proto", "$scheme") => writes_forwarding,
            _ => HOP_BY_HOP.contains(&&*name) || value == format!("$http_{}", name.replace('-', "_")),
        };
        if !is_done_anyway {
            all_added =
                request.site.notes.or_close(directive, edits.add("set", directive, request)).and(all_added);
        }
    }
    all_added.map(|()| edits.into_yaml())
}

/// The value of `response_headers`, for an upstream behind `module` or for an answer with `status`.
pub fn of_response(
    scope: &Scope<'_>,
    module: Option<&str>,
    status: Option<u64>,
    request: &mut Request,
) -> Option<Value> {
    let (mut edits, notes) = (Edits::default(), request.site.notes);
    let mut all_added = Some(());
    if let Some(module) = module {
        if scope.get("server_tokens").is_some_and(|tokens| tokens.has("off")) {
            edits.remove.push("server".into());
        }
        for hide in scope.all(&format!("{module}_hide_header")) {
            if !HOP_BY_HOP.contains(&&*hide.arg(0).to_lowercase()) {
                all_added = notes.or_close(hide, edits.add("set", hide, request)).and(all_added);
            }
        }
    }
    for add in scope.all("add_header") {
        let verb = match status {
            _ if add.arg(2) == "always" => "add",
            Some(status) if !SUCCESSES.contains(&status) => continue,
            // nginx sends two, and clients take the last.
            Some(_) if add.arg(0).eq_ignore_ascii_case("content-type") => "set",
            Some(_) => "add",
            None => "add_on_success",
        };
        let added = edits.add(verb, add, request);
        if protects_nothing(add) {
            notes.or_skip(add, added);
        } else {
            all_added = notes.or_close(add, added).and(all_added);
        }
    }
    all_added.map(|()| edits.into_yaml())
}

/// Whether an `add_header` only informs the client or grants it something.
fn protects_nothing(add: &Directive) -> bool {
    let (name, value) = (add.arg(0).to_lowercase(), add.arg(1));
    let is_diagnostic = ["$upstream_", "$request_"].iter().any(|variable| value.starts_with(variable));
    HOP_BY_HOP.contains(&&*name)
        || name == "content-length"
        || name.starts_with("access-control-")
        || is_diagnostic
}

#[derive(Default)]
struct Edits {
    by_verb: IndexMap<&'static str, IndexMap<String, Vec<String>>>,
    remove: Vec<String>,
}

impl Edits {
    /// To set an empty value removes the header.
    fn add(
        &mut self,
        verb: &'static str,
        directive: &Directive,
        request: &mut Request,
    ) -> Result<(), String> {
        let name = directive.arg(0).to_lowercase();
        let value = expand(directive.arg(1), request)?;
        let value = request.template(&value)?;
        let side =
            if directive.name.ends_with("_set_header") { "request_headers" } else { "response_headers" };
        let verify = |verb, what| yaml::verify_route([(side, yaml::map([(verb, what)]))]);
        if !value.is_empty() {
            verify(verb, yaml::map([(&*name, value.as_str().into())]))?;
            self.by_verb.entry(verb).or_default().entry(name).or_default().push(value);
        } else if verb == "set" {
            verify("remove", name.as_str().into())?;
            self.remove.push(name);
        }
        Ok(())
    }

    fn into_yaml(mut self) -> Value {
        self.remove.retain(|name| self.by_verb.get("set").is_none_or(|set| !set.contains_key(name)));
        let lines = |names: IndexMap<_, _>| {
            yaml::map(names.into_iter().map(|(name, values)| (name, yaml::compact(values))))
        };
        let edits = self.by_verb.into_iter().map(|(verb, names)| (verb, lines(names)));
        yaml::map(edits.chain([("remove", self.remove.into())]))
    }
}
