//! What stands between a request and a location's answer, apart from limits.
//!
//! Addresses and methods become conditions. Routes cannot ask for a password, and any unknown module
//! may be a guard, so those close what they guard. Guards are inherited as nginx inherits them.

use super::condition::{Expected, Test};
use super::directive::Directive;
use super::notes::Notes;
use super::request::Request;
use super::scope::Scope;
use super::tables::network;

/// Whether every directive that applies in `scope` is known. Each other one gets a note.
pub fn are_all_known(scope: &Scope<'_>, notes: &Notes) -> bool {
    let mut all_known = true;
    for (depth, level) in scope.levels().enumerate() {
        // A nested location does not inherit a `set` from the one around it.
        let applies = |directive: &&Directive| {
            directive.name != "set" || depth == 0 || !level.is_location() || !scope.is_location()
        };
        for directive in level.unknown().iter().copied().filter(applies) {
            all_known = false;
            notes.close(directive, why_unknown(directive));
        }
    }
    all_known
}

fn why_unknown(directive: &Directive) -> &'static str {
    match directive.name.as_str() {
        "include" => "its files cannot be read, and may hold a guard",
        name if name.contains("_by_lua") => "Lua is not translated",
        name if name.contains("real_ip") => "a client's address cannot depend on the route",
        _ => "it may refuse or change requests",
    }
}

/// The settings that apply to the request's method in `location`.
pub fn for_method<'a>(location: &Scope<'a>, request: &mut Request) -> Scope<'a> {
    let Some(except) = location.own("limit_except").first() else { return location.clone() };
    let mut methods: Vec<_> = except.args.iter().map(|method| method.to_uppercase()).collect();
    let has = |wanted: &str| methods.iter().any(|method| method == wanted);
    if has("GET") && !has("HEAD") {
        methods.push("HEAD".into());
    }
    if request.way.holds(Test::new("method", Expected::OneOf(methods))) {
        location.clone()
    } else {
        location.inside(except)
    }
}

/// nginx's access phase. `None`, with a note, where it asks who the client is.
pub fn admits(scope: &Scope<'_>, request: &mut Request) -> Option<bool> {
    let by_address = by_address(scope, request)?;
    let by_identity =
        ["auth_basic", "auth_request"].map(|name| scope.get(name).filter(|auth| !auth.has("off")));
    // Under `satisfy any`, one module's consent overrules the others, and an unknown one may give it.
    let is_any_enough = scope.get("satisfy").is_some_and(|satisfy| satisfy.has("any"));
    if by_address == Some(is_any_enough) {
        return by_address;
    }
    for guard in by_identity.iter().flatten() {
        request.site.notes.close(guard, "Tidegate does not ask who a client is");
    }
    by_identity.iter().all(Option::is_none).then_some(by_address.unwrap_or(true))
}

/// `allow` and `deny` make one list, whose first match decides. The inner `None` is for no match.
fn by_address(scope: &Scope<'_>, request: &mut Request) -> Option<Option<bool>> {
    let mut lists = scope.levels().map(|level| level.in_order(&["allow", "deny"]));
    let rules = lists.find(|rules| !rules.is_empty()).unwrap_or_default();
    for same in rules.chunk_by(|a, b| a.name == b.name) {
        let matches = same.iter().any(|rule| rule.has("all")) || {
            // No listener is a Unix socket.
            let listed = same.iter().filter(|rule| !rule.has("unix:"));
            let networks: Vec<_> = listed
                .map(|rule| request.site.notes.or_close(rule, network(rule.arg(0))))
                .collect::<Option<_>>()?;
            !networks.is_empty() && request.is_from(networks)
        };
        if matches {
            return Some(Some(same[0].name == "allow"));
        }
    }
    Some(None)
}
